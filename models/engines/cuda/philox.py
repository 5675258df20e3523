"""`noise.draw_noise` on a GPU. Torch compiles the kernel with NVRTC, so the machine needs no C compiler."""

import math

import torch
from torch import Tensor
from torch.cuda.jiterator import _create_jit_fn

# Philox4x64-10 (Salmon et al., 2011), counted as NumPy counts it. The result packs two float32 normals.
SOURCE = """
template <typename T> T philox_normals(T first, T second, T third, T fourth, T index) {
    typedef unsigned long long word;
    const word m0 = 0xD2E7470EE14C6C93ULL, m1 = 0xCA5A826395121157ULL;
    word k0 = first, k1 = second, c0 = index / 4 + 1, c1 = 0, c2 = third, c3 = fourth;
    for (int turn = 0; turn < 10; turn++) {
        word next0 = __umul64hi(m1, c2) ^ c1 ^ k0, next2 = __umul64hi(m0, c0) ^ c3 ^ k1;
        c1 = m1 * c2;
        c3 = m0 * c0;
        c0 = next0;
        c2 = next2;
        k0 += 0x9E3779B97F4A7C15ULL;
        k1 += 0xBB67AE8584CAA73BULL;
    }
    word bits = index & 2 ? (index & 1 ? c3 : c2) : (index & 1 ? c1 : c0);
    float angle = (float)(int)(bits & 0xFFFFFF) * 3.7450703e-07f;
    float radius = sqrtf(-2.0f * logf(((float)(long long)(bits >> 1) + 0.5f) * 1.0842022e-19f));
    return (word)__float_as_uint(radius * cosf(angle)) | (word)__float_as_uint(radius * sinf(angle)) << 32;
}
"""

_kernel = _create_jit_fn(SOURCE.strip())


def device_noise(seeds: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`seeds` is (N, 4) int64, with the bits of `noise.seed_words`."""
    count = math.prod(shape)
    if not count:
        return torch.empty(len(seeds), *shape, device=seeds.device)
    pairs: Tensor = _kernel(*seeds.split(1, 1), torch.arange(-(-count // 2), device=seeds.device)[None])
    return pairs.contiguous().view(torch.float32)[:, :count].reshape(-1, *shape)
