"""Draw the census's architectures: `python -m benchmarks.census.draw` prints them.

An architecture is one source file of a library, or one model type of `transformers`. Each library's
sorted list is shuffled with `SEED`, and the census takes the first six that are not `REPLACED`.
"""

import inspect
import random

SEED = 20
PER_LIBRARY = 6

DEVELOPED_ON = {
    "timm": "davit efficientnet focalnet mobilenetv3 naflexvit nfnet resnet tiny_vit twins "
    "vision_transformer",
    "torchvision": "detection.retinanet resnet squeezenet swin_transformer video.swin_transformer",
    "transformers": "bamba bert big_bird bit canine convnextv2 dac dinov2 encodec falcon_h1 "
    "florence2 focalnet funnel gpt2 granite_speech llama longformer longt5 mamba2 maskformer "
    "maskformer-swin mimi mobilenet_v1 pegasus_x phi4_multimodal qwen3_next reformer resnet sam "
    "sam_vision_model segformer sew speecht5 swin vitdet vits wav2vec2 wav2vec2-conformer",
    "diffusers": "autoencoder_kl autoencoder_kl_cogvideox autoencoder_kl_wan unet_2d "
    "unet_2d_condition",
    "monai": "autoencoderkl basic_unet basic_unetplusplus swin_unetr",
}
"""Left out of the draw, since anypad was tried on them while it was written."""

REPLACED = {
    "sam3_tracker_video": "it is called with a tracking session, and not with tensors",
    "hyena_nd_unetr": "it needs the package nvsubquadratic",
}
"""Each draw that gave way to the next one of its library, and why."""


def _files_of(package, base):
    classes = (getattr(package, name) for name in dir(package))
    models = (each for each in classes if inspect.isclass(each) and issubclass(each, base))
    return {each.__module__.rpartition(".")[2] for each in models if each is not base}


def architectures():
    import diffusers.models
    import monai.networks.nets
    import timm
    import torch
    import torchvision
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    builders = map(torchvision.models.get_model_builder, torchvision.models.list_models())
    files = {each.__module__.removeprefix("torchvision.models.") for each in builders}
    return {
        "timm": set(timm.list_modules()),
        "torchvision": {name for name in files if not name.startswith("quantization.")},
        "transformers": set(MODEL_MAPPING_NAMES),
        "diffusers": _files_of(diffusers.models, diffusers.ModelMixin),
        "monai": _files_of(monai.networks.nets, torch.nn.Module),
    }


def drawn():
    """Each as `LIBRARY/NAME`."""
    chosen = []
    for library, names in architectures().items():
        order = sorted(names - set(DEVELOPED_ON[library].split()))
        random.Random(SEED).shuffle(order)
        usable = [name for name in order if name not in REPLACED]
        chosen += [f"{library}/{name}" for name in usable[:PER_LIBRARY]]
    return chosen


if __name__ == "__main__":
    print(*drawn(), sep="\n")
