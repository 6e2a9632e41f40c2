# Both papers, in one store and one report.
parts: [sda, sda-baselines, causal, causal-diverse, causal-unseen, causal-llm]
