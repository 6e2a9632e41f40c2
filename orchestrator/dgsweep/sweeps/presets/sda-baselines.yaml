# The five systems of the SDA paper's Table II, each beside its own network without adaptation.
data: amazon
methods:
  - pblm
  - {name: pblm, adapt: false, label: pblm source-only}
  - dsr
  - {name: dsr, adapt: false, label: dsr source-only}
  - blse
  - {name: blse, adapt: false, label: blse source-only}
  - das
  - {name: das, adapt: false, label: das source-only}
  - acan
  - {name: acan, adapt: false, label: acan source-only}
seeds: 5
vectors: glove-840b
