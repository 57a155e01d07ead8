from tests.support.cuda.fixtures import device, mock  # noqa: F401
