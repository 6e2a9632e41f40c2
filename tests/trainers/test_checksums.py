import safetensors.torch
import torch

from dgsweep_trainers.state.checksums import checked_parts, from_checked_bytes, to_checked_bytes


def test_the_library_reads_a_file_with_a_checksum():
    weight = torch.arange(12.0).view(3, 4)
    tensors = {
        "odd": torch.ones(3, dtype=torch.bool),
        "weight": weight,
        "view": weight.T[1:],
        "half": weight.bfloat16(),
        "empty": torch.zeros(0, 2),
        "count": torch.tensor(7),
    }
    read = safetensors.torch.load(to_checked_bytes(tensors))
    torch.testing.assert_close({name: read[name] for name in tensors}, tensors, rtol=0, atol=0)
    assert from_checked_bytes(to_checked_bytes(tensors)).keys() == tensors.keys()


def test_a_checkpoint_is_written_from_the_tensors_own_memory():
    weight = torch.zeros(1000, dtype=torch.uint8)
    parts = checked_parts({"weight": weight})
    weight += 7
    assert bytes([7]) * 1000 in b"".join(parts)
