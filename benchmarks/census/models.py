"""The drawn architectures, with few layers and small widths. Their code is the library's own."""

from functools import partial

import diffusers
import timm
import torch
import transformers
from monai.networks import nets
from timm.models import byobnet, hardcorenas, maxxvit, mobilevit, sknet
from torchvision import models as vision
from torchvision.models import segmentation
from torchvision.models.optical_flow import raft

from benchmarks.census.case import VOCABULARY, Case, Input, between

IMAGE, GREY = [Input((1, 3, "h", "w"))], [Input((1, 1, "h", "w"))]
BATCH, BATCH_SIZES = [Input(("batch", 3, 32, 32))], {"batch": between(1, 16)}
"""For a model that takes one size of image."""
TEXT = [Input((1, "n"), "tokens"), Input((1, "n"), "ones")]
TEXT_LENGTHS = {"n": between(4, 96)}


def sides(low, high, step=1):
    return dict.fromkeys("hw", between(low, high, step))


def features(model, x):
    """Before the classifier's pool, which would hide a wrong border."""
    return model.forward_features(x)


def maxvit():
    config = maxxvit.MaxxVitCfg(
        embed_dim=(32,), depths=(1,), block_type=("M",), stem_width=8, **maxxvit._tf_cfg()
    )
    config.transformer_cfg.window_size = config.transformer_cfg.grid_size = (4, 4)
    return maxxvit.MaxxVit(config, img_size=64)


def mobile_vit():
    first = mobilevit._inverted_residual_block(d=1, c=8, s=1)
    stage = mobilevit._mobilevit_block(1, 16, 2, 16, transformer_depth=1, patch_size=2)
    options = {"stem_chs": 8, "stem_type": "3x3", "stem_pool": "", "downsample": ""}
    return byobnet.ByobNet(byobnet.ByoModelCfg(blocks=(first, stage), act_layer="silu", **options))


def hardcore_nas():
    stages = [["ds_r1_k3_s1_e1_c16_nre"], ["ir_r1_k5_s2_e3_c24_nre_se0.25"], ["cn_r1_k1_s1_c32"]]
    return hardcorenas._gen_hardcorenas(False, "hardcorenas_a", stages)


TIMM = {
    "maxxvit": Case(maxvit, IMAGE, sides(32, 160, 16), features),
    "gcvit": Case(
        partial(
            timm.models.GlobalContextVit,
            img_size=32,
            window_ratio=(8, 8),
            embed_dim=8,
            depths=(1, 2),
            num_heads=(1, 2),
        ),
        BATCH,
        BATCH_SIZES,
        features,
    ),
    "mobilevit": Case(mobile_vit, IMAGE, sides(32, 128), features),
    "inception_next": Case(
        partial(timm.models.MetaNeXt, depths=(1, 1), dims=(16, 32), mlp_ratios=(2, 2)),
        IMAGE,
        sides(32, 128),
        features,
    ),
    "hardcorenas": Case(hardcore_nas, IMAGE, sides(32, 128), features),
    "sknet": Case(
        partial(timm.models.ResNet, sknet.SelectiveKernelBasic, (1,) * 4, channels=(32,) * 4),
        IMAGE,
        sides(32, 128),
        features,
    ),
}


def small_raft():
    encoder = partial(raft.FeatureEncoder, block=raft.ResidualBlock, layers=(4, 4, 4, 8, 16))
    correlations = raft.CorrBlock(num_levels=2, radius=1)
    update = raft.UpdateBlock(
        motion_encoder=raft.MotionEncoder(
            in_channels_corr=correlations.out_channels,
            corr_layers=(8,),
            flow_layers=(8, 8),
            out_channels=8,
        ),
        recurrent_block=raft.RecurrentBlock(
            input_size=16, hidden_size=8, kernel_size=(3,), padding=(1,)
        ),
        flow_head=raft.FlowHead(in_channels=8, hidden_size=8),
    )
    return raft.RAFT(
        feature_encoder=encoder(norm_layer=torch.nn.InstanceNorm2d),
        context_encoder=encoder(),
        corr_block=correlations,
        update_block=update,
        mask_predictor=raft.MaskPredictor(in_channels=8, hidden_size=8),
    )


def segmenter(model, head):
    """On the first two stages of a ResNet."""
    resnet = vision.ResNet(vision.resnet.BasicBlock, [1, 1, 1, 1])
    return model(vision._utils.IntermediateLayerGetter(resnet, {"layer2": "out"}), head(128, 4))


def small_inception():
    """Its widths and its depth are fixed, so this keeps one block of each kind."""
    model = vision.Inception3(num_classes=8, aux_logits=False, init_weights=False)
    for name in ("Mixed_6c", "Mixed_6d", "Mixed_6e", "Mixed_7c"):
        setattr(model, name, torch.nn.Identity())
    return model


def small_vgg():
    layers = vision.vgg.make_layers([8, "M", 16, "M"])
    with torch.device("meta"):  # Its own classifier has 120 million weights.
        model = vision.VGG(layers, init_weights=False)
    model.classifier = torch.nn.Linear(16 * 7 * 7, 8)
    return model


TORCHVISION = {
    "optical_flow.raft": Case(
        small_raft, IMAGE * 2, sides(32, 128, 8), lambda model, a, b: model(a, b, 2)
    ),
    "segmentation.fcn": Case(
        partial(segmenter, segmentation.FCN, segmentation.fcn.FCNHead), IMAGE, sides(32, 128)
    ),
    "segmentation.deeplabv3": Case(
        partial(segmenter, segmentation.DeepLabV3, segmentation.deeplabv3.DeepLabHead),
        IMAGE,
        sides(32, 128),
    ),
    "vision_transformer": Case(
        partial(vision.VisionTransformer, 32, 8, 1, 2, 16, 32, num_classes=8),
        BATCH,
        BATCH_SIZES,
    ),
    "inception": Case(small_inception, IMAGE, sides(75, 139), gain=1.8),
    "vgg": Case(small_vgg, IMAGE, sides(32, 128)),
}

LAYER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
ENCODER = {**LAYER, "vocab_size": VOCABULARY, "num_attention_heads": 2}
DECODER = {**ENCODER, "num_key_value_heads": 2, "use_cache": False}
IMAGE_TOKENS = 14


def of_type(kind, **settings):
    return lambda: transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **settings)
    )


def with_mask(model, ids, mask):
    return model(input_ids=ids, attention_mask=mask)


def with_a_picture(model, ids, patches):
    """A prompt of any length, behind the tokens of one picture."""
    ids = torch.cat([ids.new_zeros(1, IMAGE_TOKENS), ids], 1)
    return model(input_ids=ids, pixel_values=patches, image_sizes=torch.tensor([[8, 16]]))[0]


TRANSFORMERS = {
    "deepseek_v2": Case(
        of_type(
            "deepseek_v2",
            kv_lora_rank=8,
            q_lora_rank=8,
            qk_nope_head_dim=8,
            qk_rope_head_dim=4,
            v_head_dim=8,
            n_routed_experts=4,
            num_experts_per_tok=2,
            moe_intermediate_size=8,
            **DECODER,
        ),
        TEXT,
        TEXT_LENGTHS,
        with_mask,
    ),
    "roberta": Case(of_type("roberta", **ENCODER), TEXT, TEXT_LENGTHS, with_mask),
    "deberta": Case(
        of_type(
            "deberta",
            relative_attention=True,
            max_relative_positions=32,
            pos_att_type=["c2p", "p2c"],
            **ENCODER,
        ),
        TEXT,
        TEXT_LENGTHS,
        with_mask,
    ),
    "jetmoe": Case(
        of_type(
            "jetmoe",
            vocab_size=VOCABULARY,
            num_key_value_heads=2,
            kv_channels=8,
            num_local_experts=4,
            use_cache=False,
            **LAYER,
        ),
        TEXT,
        TEXT_LENGTHS,
        with_mask,
    ),
    "llava_next": Case(
        of_type(
            "llava_next",
            vision_config={**LAYER, "num_attention_heads": 2, "image_size": 8, "patch_size": 4},
            text_config=DECODER,
            image_token_index=0,
            vision_feature_layer=-1,
            image_grid_pinpoints=[[8, 16], [16, 8]],
        ),
        [TEXT[0], Input((1, 3, 3, 8, 8))],
        TEXT_LENGTHS,
        with_a_picture,
    ),
    "glpn": Case(
        of_type(
            "glpn",
            num_encoder_blocks=2,
            depths=[1, 1],
            sr_ratios=[4, 2],
            hidden_sizes=[8, 16],
            num_attention_heads=[1, 2],
        ),
        IMAGE,
        sides(32, 128),
    ),
}

HEADS = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 1}
STEP, PROMPT = Input((1,)), Input((1, 5, 8))
LATENT, CLIP = Input((1, 4, "h", "w")), Input((1, 4, "frames", "h", "w"))
CONTROLLED = [LATENT, STEP, PROMPT, Input((1, 3, "2*h", "2*w"))]
FRAMES = {"frames": between(1, 9)}


def controlnet():
    return diffusers.ControlNetModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        mid_block_type="UNetMidBlock2D",
        block_out_channels=(8, 8),
        layers_per_block=1,
        norm_num_groups=2,
        cross_attention_dim=8,
        attention_head_dim=2,
        conditioning_embedding_out_channels=(4, 8),
    )


def with_two_controls(model, x, step, prompt, control):
    return model(x, step, prompt, [control, -control], [1.0, 0.5], return_dict=False)


def with_three_prompts(model, x, step, text, mask, second_text, second_mask, image):
    return model(x, step, text, mask, None, second_text, second_mask, image)


DIFFUSERS = {
    "transformer_longcat_image": Case(
        partial(
            diffusers.LongCatImageTransformer2DModel,
            in_channels=4,
            num_single_layers=1,
            joint_attention_dim=8,
            pooled_projection_dim=8,
            axes_dims_rope=[2, 2, 4],
            **HEADS,
        ),
        [Input((1, "n", 4)), PROMPT, STEP, Input(("n", 3)), Input((5, 3))],
        {"n": between(16, 256)},
    ),
    "transformer_pan2": Case(
        partial(
            diffusers.PAN2Transformer3DModel,
            in_channels=4,
            out_channels=4,
            num_refiner_layers=1,
            text_embed_dim=8,
            rope_axes_dim=(2, 2, 4),
            **HEADS,
        ),
        [CLIP, STEP, PROMPT],
        FRAMES | sides(4, 20, 2),
    ),
    "multicontrolnet": Case(
        lambda: diffusers.MultiControlNetModel([controlnet(), controlnet()]),
        CONTROLLED,
        sides(8, 32),
        with_two_controls,
    ),
    "autoencoder_kl_hunyuanimage": Case(
        partial(diffusers.AutoencoderKLHunyuanImage, 3, 3, 4, (32, 32), 1, 2, 32),
        IMAGE,
        sides(8, 40, 2),
    ),
    "controlnet": Case(controlnet, CONTROLLED, sides(8, 32)),
    "transformer_hunyuan_video15": Case(
        partial(
            diffusers.HunyuanVideo15Transformer3DModel,
            in_channels=4,
            out_channels=4,
            num_refiner_layers=1,
            text_embed_dim=8,
            text_embed_2_dim=8,
            image_embed_dim=8,
            rope_axes_dim=(2, 2, 4),
            **HEADS,
        ),
        [CLIP, STEP, *[PROMPT, Input((1, 5), "ones")] * 2, PROMPT],
        FRAMES | sides(4, 12),
        with_three_prompts,
    ),
}

MONAI = {
    "patchgan_discriminator": Case(partial(nets.PatchDiscriminator, 2, 4, 1), GREY, sides(32, 128)),
    "quicknat": Case(
        partial(nets.Quicknat, num_classes=2, num_filters=4, kernel_size=3),
        GREY,
        sides(32, 128, 16),
    ),
    "spade_network": Case(
        lambda: nets.SPADENet(
            2, 1, 1, 3, (32, 32), [4, 8], is_vae=False, spade_intermediate_channels=4
        ),
        IMAGE,
        sides(16, 96),
    ),
    "convnext": Case(
        partial(nets.ConvNeXt, 2, 1, 8, depths=(1, 1, 1, 1), features=(8, 8, 16, 16)),
        GREY,
        sides(32, 128),
    ),
    "segresnet": Case(
        partial(nets.SegResNet, blocks_down=(1, 1), blocks_up=(1,)),
        [Input((1, 1, "d", "h", "w"))],
        {"d": between(4, 16, 2)} | sides(8, 32, 2),
    ),
    "densenet": Case(
        partial(nets.DenseNet, 2, 1, 8, init_features=8, growth_rate=4, block_config=(2, 2)),
        GREY,
        sides(32, 128),
    ),
}

LIBRARIES = {
    "timm": TIMM,
    "torchvision": TORCHVISION,
    "transformers": TRANSFORMERS,
    "diffusers": DIFFUSERS,
    "monai": MONAI,
}
CASES = {
    f"{library}/{name}": case for library, own in LIBRARIES.items() for name, case in own.items()
}
