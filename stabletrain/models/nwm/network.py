"""CDiT, NWM's transformer. The noisy target's tokens attend to each other, and then to the context's.

Shapes: B rows, m context frames, latents of C×h×w, N tokens for each latent, and width D.
"""

import torch
from diffusers.models.embeddings import get_timestep_embedding
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from stabletrain.models.adaln import modulated, modulation, normalised

SINUSOIDS = 256  # that a scalar becomes
MLP_RATIO = 4
INITIAL_DEVIATION = 0.02  # of the position embedding and the scalar embedders


def _attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    q, k, v = (rearrange(part, "b n (h d) -> b h n d", h=heads) for part in (queries, keys, values))
    return rearrange(F.scaled_dot_product_attention(q, k, v), "b h n d -> b n (h d)")


class ScalarEmbedder(nn.Module):
    """From (B,) to (B,D)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(SINUSOIDS, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, values: Tensor) -> Tensor:
        return self.mlp(get_timestep_embedding(values, SINUSOIDS, flip_sin_to_cos=True, downscale_freq_shift=0))


class SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor, heads: int) -> Tensor:
        queries, keys, values = self.qkv(tokens).chunk(3, dim=-1)
        return self.proj(_attend(queries, keys, values, heads))


class CrossAttention(nn.Module):
    """torch's `MultiheadAttention` with one learned key and value. `in_proj` is a layer here, so that it takes LoRA."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.in_proj, self.out_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.bias_k, self.bias_v = (nn.Parameter(nn.init.xavier_normal_(torch.empty(1, 1, width))) for _ in "kv")

    def forward(self, tokens: Tensor, context: Tensor, heads: int) -> Tensor:
        width, weight, bias = tokens.shape[-1], self.in_proj.weight, self.in_proj.bias
        queries = F.linear(tokens, weight[:width], bias[:width])
        projected = F.linear(context, weight[width:], bias[width:]).chunk(2, dim=-1)
        keys, values = (
            torch.cat([own, learned.to(own.dtype).expand(len(own), -1, -1)], dim=1)
            for own, learned in zip(projected, (self.bias_k, self.bias_v), strict=True)
        )
        return self.out_proj(_attend(queries, keys, values, heads))


class CDiTBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attn, self.cttn = SelfAttention(width), CrossAttention(width)
        self.adaLN_modulation = modulation(width, 11)
        hidden = MLP_RATIO * width
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, hidden), "fc2": nn.Linear(hidden, width)})

    def forward(self, tokens: Tensor, context: Tensor, condition: Tensor, heads: int) -> Tensor:
        """`context` (B,mN,D) is already normalised: no block changes it, so that is done once for all."""
        u = self.adaLN_modulation(condition)[:, None].chunk(11, dim=-1)
        own, of_context, query, mlp = u[0:2], u[3:5], u[5:7], u[8:10]  # each is a shift and a scale
        own_gate, query_gate, mlp_gate = u[2], u[7], u[10]
        tokens = tokens + own_gate * self.attn(modulated(normalised(tokens), *own), heads)
        asking, asked = modulated(normalised(tokens), *query), modulated(context, *of_context)
        tokens = tokens + query_gate * self.cttn(asking, asked, heads)
        hidden = F.gelu(self.mlp["fc1"](modulated(normalised(tokens), *mlp)), approximate="tanh")
        return tokens + mlp_gate * self.mlp["fc2"](hidden)


class FinalLayer(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.adaLN_modulation = nn.Linear(width, outputs), modulation(width, 2)

    def forward(self, tokens: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's outputs, and the features that they are made from."""
        features = modulated(normalised(tokens), *self.adaLN_modulation(condition)[:, None].chunk(2, dim=-1))
        return self.linear(features), features


class CDiT(nn.Module):
    """`grid` is a latent's rows and columns of tokens. No tensor depends on `heads`, so it may be set later."""

    _no_split_modules = ("CDiTBlock",)

    def __init__(
        self, channels: int, patch: int, grid: list[int], width: int, depth: int, context: int, heads: int
    ) -> None:
        super().__init__()
        self.patch, self.heads = patch, heads
        self.pos_embed = nn.Parameter(torch.empty(context + 1, grid[0] * grid[1], width))
        self.x_embedder = nn.ModuleDict({"proj": nn.Conv2d(channels, width, patch, stride=patch)})
        self.t_embedder, self.time_embedder = ScalarEmbedder(width), ScalarEmbedder(width)
        widths = {"x_emb": width // 3, "y_emb": width // 3, "angle_emb": width - 2 * (width // 3)}
        self.y_embedder = nn.ModuleDict({name: ScalarEmbedder(own) for name, own in widths.items()})
        self.blocks = nn.ModuleList(CDiTBlock(width) for _ in range(depth))
        self.final_layer = FinalLayer(width, patch * patch * 2 * channels)
        self._initialise()

    @torch.no_grad()
    def _initialise(self) -> None:
        """As upstream. Every block starts as the identity, and the output as zero."""
        for name, weight in self.named_parameters():
            if name.endswith(".bias") or "adaLN_modulation" in name or name.startswith("final_layer"):
                weight.zero_()
            elif name.startswith(("pos_embed", "t_embedder", "time_embedder", "y_embedder")):
                weight.normal_(std=INITIAL_DEVIATION)
            elif name.endswith(".weight"):
                nn.init.xavier_uniform_(weight.view(len(weight), -1))

    def condition(self, levels: Tensor, motion: Tensor, time: Tensor) -> Tensor:
        """(B,D), from noise `levels` (B,), a normalised `motion` (B,3) and a normalised `time` (B,)."""
        parts = [embed(value) for embed, value in zip(self.y_embedder.values(), motion.unbind(1), strict=True)]
        return self.t_embedder(levels) + self.time_embedder(time) + torch.cat(parts, dim=1)

    def forward(
        self,
        noisy: Tensor,
        levels: Tensor,
        context: Tensor,
        motion: Tensor,
        time: Tensor,
        pressed: Tensor | None = None,
        added: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output (B,2C,h,w), and the features (B,D,rows,columns) before the last layer.

        `noisy` is (B,C,h,w) and `context` (B,m,C,h,w), oldest first. The output is the predicted noise, and then the
        control of its variance. Upstream lacks the last two arguments: `pressed` (B,D) joins the condition, and
        `added` (B,D,rows,columns) the target's tokens.
        """
        condition = self.condition(levels, motion, time) + (0 if pressed is None else pressed)
        latents = torch.cat([context, noisy[:, None]], dim=1)
        patches = self.x_embedder["proj"](latents.flatten(0, 1))
        rows = patches.shape[2]
        every = rearrange(patches, "(b t) d y x -> b t (y x) d", b=len(noisy)) + self.pos_embed
        tokens, earlier = every[:, -1], normalised(every[:, :-1].flatten(1, 2))
        if added is not None:
            tokens = tokens + rearrange(added, "b d y x -> b (y x) d")
        for block in self.blocks:
            tokens = block(tokens, earlier, condition, self.heads)
        output, features = self.final_layer(tokens, condition)
        output = rearrange(output, "b (y x) (p q c) -> b c (y p) (x q)", y=rows, p=self.patch, q=self.patch)
        return output, rearrange(features, "b (y x) d -> b d y x", y=rows)
