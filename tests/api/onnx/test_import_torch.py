"""Imported PyTorch modules predict and train as they do in PyTorch."""

import numpy as np
import pytest

import forno
import forno.tensor as T

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn = torch.nn

pytestmark = pytest.mark.slow  # PyTorch's exporter takes seconds for each module


def convnet():
    features = [nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6, momentum=0.3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 4)), torch.randn(5, 3, 8, 6)


class Transformer(nn.Module):
    """It has tied weights, a scalar parameter and a frozen one."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.embedding, self.head = nn.Embedding(4, 8), nn.Linear(8, 4)
        self.block = nn.TransformerEncoderLayer(8, 2, 12, dropout, "gelu", batch_first=True)
        self.head.weight, self.temperature = self.embedding.weight, nn.Parameter(torch.tensor(0.5))
        self.head.bias.requires_grad_(False)

    def forward(self, tokens):
        return self.head(self.block(self.embedding(tokens)).mean(1)) * self.temperature


def transformer():
    return Transformer(), torch.randint(4, (5, 7))


@pytest.mark.parametrize("make", [convnet, transformer])
def test_ten_steps_of_training_match_pytorch(make):
    torch.manual_seed(0)
    (module, x), labels = make(), torch.tensor([0, 1, 2, 3, 1])
    model = forno.import_torch(module, x)
    assert all(each.training for each in module.modules())
    assert list(model.params) == [name for name, each in module.named_parameters() if each.requires_grad]

    y = T.lvector("y")
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(model.outputs[0]), y).mean()
    train = forno.function([*model.inputs, y], loss, updates=forno.updates.sgd(loss, [*model.params.values()], 0.1))
    optimiser = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(10):
        optimiser.zero_grad()
        expected = nn.functional.cross_entropy(module(x), labels)
        expected.backward()
        optimiser.step()
        np.testing.assert_allclose(train(x.numpy(), labels.numpy()), expected.item(), rtol=1e-4)

    twin, _ = make()
    twin.load_state_dict(model.state_dict())
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            np.testing.assert_allclose(twin.state_dict()[name], value, rtol=1e-4, atol=1e-5, err_msg=name)
    other = x[:1, ..., :4]
    predicted = model(other.numpy(), deterministic=True).eval()
    np.testing.assert_allclose(predicted, module.eval()(other).detach(), rtol=1e-4, atol=1e-5)


class Noisy(nn.Module):
    def forward(self, x):
        attended = nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5 * self.training)
        return attended, nn.functional.dropout(x, 0.5, self.training), nn.functional.dropout2d(x, 0.5, self.training)


def test_every_kind_of_dropout_draws_in_training_and_not_when_deterministic():
    x = torch.ones(4, 8, 5, 3)
    model = forno.import_torch(Noisy(), {"x": x})
    for noisy, plain in zip(model(x.numpy()), model(x.numpy(), deterministic=True), strict=True):
        assert noisy.eval().std() > 0.1
        np.testing.assert_allclose(plain.eval(), x, rtol=1e-6)


def test_statistics_that_cannot_be_updated_are_refused():
    with pytest.raises(NotImplementedError, match="only in eval mode"):
        forno.import_torch(nn.BatchNorm1d(3, momentum=None), torch.ones(4, 3))
