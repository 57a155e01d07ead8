"""The public models that `pretrained.py` times, and the shapes of their inputs."""

MODELS = {  # on Hugging Face
    "minilm": "Xenova/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased",
    "whisper_encoder": "openai/whisper-tiny",
    "resnet18": "microsoft/resnet-18",
    "resnet50": "microsoft/resnet-50",
    "mobilenetv2": "",  # with random weights
    "vit": "google/vit-base-patch16-224",
    "distilgpt2": "distilbert/distilgpt2",
}
SHAPES = {
    "minilm": [(1, 16), (1, 128), (16, 16), (16, 128)],
    "distilbert": [(1, 128)],
    "whisper_encoder": [(1, 80, 3000)],
    "resnet18": [(1, 3, 224, 224), (16, 3, 224, 224)],
    "resnet50": [(1, 3, 224, 224)],
    "mobilenetv2": [(1, 3, 224, 224)],
    "vit": [(1, 3, 224, 224)],
    "distilgpt2": [(8, 64)],  # the tokens of the prompt, and how many are generated
}
FINE_TUNED = {"minilm": [(16, 128)], "resnet18": [(16, 3, 224, 224)]}
