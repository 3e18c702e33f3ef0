import pytest


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def torch_device(torch, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs PyTorch's CUDA build")
    return device
