"""Calls of liger-kernel's own autograd functions, forward and backward, for a number of tokens."""

import importlib

import torch

HIDDEN, HEADS, VOCABULARY, SEQUENCE = 4096, 32, 32_000, 4096
SMALL, HUGE = 4096, 1 << 20


def floats(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta", requires_grad=True)


def ids(*shape):
    return torch.empty(shape, dtype=torch.int64, device="meta")


def call(path, *args):
    module, name = path.split(".")
    results = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name).apply(*args)
    results = results if isinstance(results, tuple) else (results,)
    wanted = [r for r in results if r is not None and r.requires_grad]
    torch.autograd.backward(wanted, [torch.empty_like(r) for r in wanted])


def cases(n):
    """The arguments of each function."""
    batch, width = n // SEQUENCE, HIDDEN // HEADS
    x, w, logits = floats(n, HIDDEN), floats(HIDDEN), floats(n, VOCABULARY)
    heads, angles = floats(batch, HEADS, SEQUENCE, width), floats(1, SEQUENCE, width)
    by_token, turns = floats(batch, SEQUENCE, HEADS, width), floats(3, batch, SEQUENCE, width)
    frequencies = torch.empty(SEQUENCE, width // 2, dtype=torch.complex64, device="meta")
    streams, one = floats(batch, SEQUENCE, 4, HIDDEN), floats(dtype=torch.float32)
    mixes, squares = (floats(batch, SEQUENCE, *s, dtype=torch.float32) for s in [(4,), (4, 4)])
    mixing = floats(4 * HIDDEN, 24), floats(24, dtype=torch.float32), one, one, one
    window, logps = floats(batch, HEADS, SEQUENCE, 64), floats(batch, SEQUENCE).detach()
    policy = floats(batch, SEQUENCE + 1, VOCABULARY), logps, logps, ids(batch, SEQUENCE)
    head, labels = floats(VOCABULARY, HIDDEN), ids(n)
    experts = floats(8, 2 * HIDDEN, HIDDEN), floats(8, HIDDEN, HIDDEN)
    return {
        "attn_res.LigerAttnResFunction": (floats(4, batch, SEQUENCE, HIDDEN), w, w, 1e-6),
        "cross_entropy.LigerCrossEntropyFunction": (logits, labels, None),
        "dyt.LigerDyTFunction": [t.detach() for t in (x, floats(1), w, w)],
        "fused_add_rms_norm.LigerFusedAddRMSNormFunction": (x, x, w, 1e-6),
        "fused_ce_tvd.LigerFusedCETVDFunction": (logits, logits, labels),
        "fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction": (x, head, labels),
        "fused_linear_jsd.LigerFusedLinearJSDFunction": (x, head, x.detach(), head.detach()),
        "fused_linear_kl_div.LigerFusedLinearKLDivFunction": (x, head, logits.detach()),
        "fused_moe.LigerFusedMoEFunction": (x, *experts, ids(n, 2).int(), floats(n, 2)),
        "fused_neighborhood_attention.LigerFusedNeighborhoodAttentionFunction": (window,) * 3,
        "geglu.LigerGELUMulFunction": (x, x),
        "group_norm.LigerGroupNormFunction": (
            floats(batch, HIDDEN, SEQUENCE), w, w, HIDDEN, 32, 1e-6
        ),
        "grpo_loss.GrpoLossFunction": (
            *policy, floats(batch).detach(), ids(batch, SEQUENCE), 1.0, 0.04, 0.2, 0.2, False
        ),
        "jsd.LigerJSDFunction": (logits, logits.detach()),
        "kl_div.LigerKLDivLossFunction": (logits, logits.detach()),
        "layer_norm.LigerLayerNormFunction": (x, w, w, 1e-6),
        "llama4_rope.LigerLlama4RopeFunction": (by_token, by_token, frequencies),
        "mhc.LigerMHCCoeffsFunction": (streams, *mixing, False, 20, 1e-6, 0.0, 1e-6, 2.0),
        "mhc.LigerMHCPreFunction": (streams, mixes),
        "mhc.LigerMHCPostResFunction": (streams, floats(batch, SEQUENCE, HIDDEN), mixes, squares),
        "mlp.LigerMLPFunction": (floats(batch, SEQUENCE, HIDDEN), *[floats(HIDDEN, HIDDEN)] * 3),
        "modulated_rms_norm.LigerModulatedRMSNormFunction": (x, w, x, x, 1e-6),
        "multi_token_attention.LigerMultiTokenAttentionFunction": (
            floats(batch, 4, SEQUENCE, SEQUENCE), floats(4, 4, 3, 3), None, 1, 1
        ),
        "poly_norm.LigerPolyNormFunction": (x, floats(3), floats()),
        "qwen2vl_mrope.LigerQwen2VLMRopeFunction": (heads, heads, turns, turns, [16, 24, 24]),
        "relu_squared.LigerReLUSquaredFunction": (x,),
        "rms_norm.LigerRMSNormFunction": (x, w, 1e-6),
        "rope.LigerRopeFunction": (heads, heads, angles, angles),
        "softmax.LigerSoftmaxFunction": (x,),
        "sparsemax.LigerSparsemaxFunction": (x, -1),
        "swiglu.LigerSiLUMulFunction": (x, x),
        "swiglu.LigerFusedGateUpSiLUMulFunction": (floats(n, 2 * HIDDEN),),
        "tvd.LigerTVDLossFunction": (logits, logits.detach()),
    }  # fmt: skip


def call_all(tokens, without=()):
    for path, args in cases(tokens).items():
        if not path.startswith(without):
            call(path, *args)
