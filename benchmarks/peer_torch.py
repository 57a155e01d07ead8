"""PyTorch: eager, torch.compile, and each of them inside a hand-captured CUDA graph.

The fused and foreach optimizer kernels are called directly, without torch.optim's Python layer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import workloads as wl
from peer import Epoch, Peer, Predict, Step
from rules import slots, stepped

STOCK_CELLS = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}


class Eager(Peer):
    def load(self) -> None:
        """Configure PyTorch and make fresh parameters and optimizer state."""
        torch.manual_seed(0)
        torch.set_default_dtype(getattr(torch, self.w.dtype))
        torch.set_num_threads(self.threads)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = self.precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = self.precision == "tf32"
        ps = [torch.from_numpy(a).to(self.device) for a in wl.weights(self.w)]
        tables = 2 if self.w.kind == "transformer" else int(self.sparse)
        for i, p in enumerate(ps):
            if p.ndim == 2 and i >= tables:
                ps[i] = p.T.contiguous()
            elif p.ndim == 4 and self.variant == "nhwc":
                ps[i] = p.to(memory_format=torch.channels_last)
        if self.w.kind in STOCK_CELLS:
            self.rnn = STOCK_CELLS[self.w.kind](ps[0].shape[1], ps[1].shape[1], batch_first=True, device=self.device)
            *own, spare_bias = self.rnn.parameters()
            spare_bias.requires_grad_(False).zero_()
            for target, p in zip(own, ps[:3], strict=True):
                target.detach().copy_(p)
            ps[:3] = own
        self.params = [p.requires_grad_() for p in ps]
        self.raw = [p.detach() for p in ps]
        self.kept = [[torch.zeros_like(p) for p in self.raw] for _ in range(slots(self.w))]
        self.t = torch.zeros((), dtype=torch.float32, device=self.device)
        self.activation = getattr(torch, self.w.activation)
        zeros = [torch.zeros(conv.filters, device=self.device) for conv in self.w.convs]
        self.statistics = [(mean, mean + 1 - wl.NORM_EPS) for mean in zeros]

    def convolutions(self, ps: list[Tensor], x: Tensor, training: bool) -> Tensor:
        """Takes its parameters off the front of `ps`, as `transformer` does."""
        convolve, pool = (F.conv1d, F.max_pool1d) if x.ndim == 3 else (F.conv2d, F.max_pool2d)
        results = [x.contiguous(memory_format=torch.channels_last) if self.variant == "nhwc" else x]
        for conv, statistics in zip(self.w.convs, self.statistics, strict=True):
            filters, bias = ps.pop(0), None if conv.norm else ps.pop(0)
            h = convolve(results[conv.source], filters, bias, conv.stride, conv.size // 2, 1, conv.groups)
            h = F.batch_norm(h, *statistics, ps.pop(0), ps.pop(0), training, eps=wl.NORM_EPS) if conv.norm else h
            h = h if conv.plus is None else h.add_(results[conv.plus])
            h = pool(h, conv.pool) if conv.pool > 1 else h
            results.append(h.relu_() if conv.relu else h)
        return results[-1].mean(tuple(range(2, x.ndim)))

    def transformer(self, ps: list[Tensor], tokens: Tensor) -> Tensor:
        def norm(x: Tensor) -> Tensor:
            return F.layer_norm(x, (wl.WIDTH,), ps.pop(0), ps.pop(0), wl.NORM_EPS)

        def dense(x: Tensor) -> Tensor:
            return F.linear(x, ps.pop(0), ps.pop(0))

        h = F.embedding(tokens, ps.pop(0)) + ps.pop(0)
        for _ in range(wl.BLOCKS):
            queries, keys, values = dense(norm(h)).unflatten(2, (3, wl.HEADS, -1)).permute(2, 0, 3, 1, 4)
            h = h + dense(F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))
            h = h + dense(F.gelu(dense(norm(h))))
        return norm(h).mean(1)

    def cell(self, x: Tensor, w_x: Tensor, w_h: Tensor, b: Tensor) -> Tensor:
        h, inwards = x.new_zeros(len(x), w_h.shape[1]), F.linear(x.transpose(0, 1), w_x, b)
        for inward, scale in zip(inwards.unbind(), (1 + inwards).unbind(), strict=True):
            gate, new = torch.addcmul(inward, scale, F.linear(h, w_h)).chunk(2, 1)
            h = h.lerp(new.tanh(), gate.sigmoid())
        return h

    def embed(self, table: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        return F.embedding_bag(columns, table, per_sample_weights=values, mode="sum")

    def forward(self, ps: Sequence[Tensor], xs: Sequence[Tensor], training: bool) -> Tensor:
        h, ps = xs[0], list(ps)
        if self.sparse:
            h, ps = self.activation(self.embed(ps[0], *xs) + ps[1]), ps[2:]
        elif self.w.kind == "cnn":
            for i in (0, 2):  # relu commutes with max pooling, and is cheaper after it
                h = F.max_pool2d(F.conv2d(h, ps[i], ps[i + 1]), 2).relu()
            h, ps = h.permute(0, 2, 3, 1).flatten(1), ps[4:]
        elif self.w.convs:
            h = self.convolutions(ps, h, training)
        elif self.w.kind == "transformer":
            h = self.transformer(ps, h)
        elif self.w.kind == "lstm":
            h, ps = self.rnn(h)[1][0][0], ps[3:]
        elif self.w.kind == "gru":  # the padding comes last, so the state at each sequence's end is all that counts
            ends = h[..., -1].sum(1).long() - 1
            h, ps = self.rnn(h[..., :-1])[0][torch.arange(len(h), device=self.device), ends], ps[3:]
        elif self.w.kind == "cell":
            h, ps = self.cell(h, *ps[:3]), ps[3:]
        for i in range(0, len(ps) - 2, 2):
            h = self.activation(F.linear(h, ps[i], ps[i + 1]))
        if training and self.w.kind == "cnn":
            h = F.dropout(h, 0.5)
        return F.linear(h, ps[-2], ps[-1])

    def loss(self, ps: Sequence[Tensor], batch: Sequence[Tensor]) -> Tensor:
        out = self.forward(ps, batch[:-1], True)
        if self.w.kind == "xor":
            return F.mse_loss(out.sigmoid(), batch[-1])
        return F.cross_entropy(out, batch[-1])

    def laid_out(self, gs: Sequence[Tensor]) -> list[Tensor]:
        """The gradients in their parameters' order in memory, which the fused kernels take for granted."""
        pairs = zip(gs, self.raw, strict=True)
        return [g if g.stride() == p.stride() else torch.empty_like(p).copy_(g) for g, p in pairs]

    def update(self, gs: Sequence[Tensor]) -> None:
        w, ps, (m, v, peaks) = self.w, self.raw, [*self.kept, [], [], []][:3]
        if w.update == "sgd":
            torch._foreach_add_(ps, gs, alpha=-w.lr)
        elif w.update in ("momentum", "nesterov"):
            gs = self.laid_out(gs)
            groups = [(slice(0, None, 2), 2 * w.l2), (slice(1, None, 2), 0.0)]
            for part, decay in groups if w.l2 else [(slice(None), 0.0)]:
                torch._fused_sgd_(
                    ps[part], gs[part], m[part], weight_decay=decay, momentum=wl.MOMENTUM,
                    lr=w.lr, dampening=0.0, nesterov=w.update == "nesterov", maximize=False, is_first_step=False,
                )  # fmt: skip
        elif w.update in ("adam", "adamw", "amsgrad"):
            fused, decay = (torch._fused_adamw_, wl.DECAY) if w.update == "adamw" else (torch._fused_adam_, 0.0)
            fused(
                ps, self.laid_out(gs), m, v, peaks, [self.t.add_(1)] * len(ps), lr=w.lr,
                beta1=wl.BETA1, beta2=wl.BETA2, weight_decay=decay, eps=wl.ADAM_EPS,
                amsgrad=bool(peaks), maximize=False,
            )  # fmt: skip
        elif w.update == "adagrad":
            torch._fused_adagrad_(
                ps, self.laid_out(gs), m, [self.t.add_(1)] * len(ps), lr=w.lr, lr_decay=0.0, weight_decay=0.0,
                eps=wl.ADAM_EPS, maximize=False,
            )  # fmt: skip
        elif w.update == "rmsprop":
            torch._foreach_mul_(m, wl.RHO)
            torch._foreach_addcmul_(m, gs, gs, 1 - wl.RHO)
            roots = torch._foreach_sqrt(m)
            torch._foreach_add_(roots, wl.ADAM_EPS)
            torch._foreach_addcdiv_(ps, gs, roots, -w.lr)
        elif w.update == "adamax":
            torch._foreach_lerp_(m, gs, 1 - wl.BETA1)
            torch._foreach_mul_(v, wl.BETA2)
            torch._foreach_abs_(gs)
            torch._foreach_add_(gs, wl.ADAM_EPS)
            torch._foreach_maximum_(v, gs)
            torch._foreach_addcdiv_(ps, m, v, -w.lr / (1 - wl.BETA1 ** self.t.add_(1).item()))
        else:
            gs = self.laid_out(gs)
            torch._foreach_mul_(v, wl.RHO)
            torch._foreach_addcmul_(v, gs, gs, 1 - wl.RHO)
            ds = torch._foreach_add(m, wl.ADADELTA_EPS)
            torch._foreach_div_(ds, torch._foreach_add(v, wl.ADADELTA_EPS))
            torch._foreach_sqrt_(ds)
            torch._foreach_mul_(ds, gs)
            torch._foreach_mul_(m, wl.RHO)
            torch._foreach_addcmul_(m, ds, ds, 1 - wl.RHO)
            torch._foreach_add_(ps, ds, alpha=-w.lr)

    def train(self, *batch: Tensor) -> Tensor:
        loss = self.loss(self.params, batch)
        self.update(torch.autograd.grad(loss, self.params))
        return loss.detach()

    def infer(self, *xs: Tensor) -> Tensor:
        out = self.forward(self.raw, xs, False)
        return out.sigmoid() if self.w.kind == "xor" else out.softmax(1)

    def from_host(self, fn: Callable[..., Tensor], example: wl.Batch) -> Predict:
        """`fn` as a function from NumPy arrays to a NumPy array."""
        if self.device == "cpu":
            return lambda *arrays: fn(*map(torch.from_numpy, arrays)).numpy()
        return lambda *arrays: fn(*[torch.from_numpy(a).cuda() for a in arrays]).cpu().numpy()

    def replayable(self, fn: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return fn

    def step(self, example: wl.Batch) -> Step:
        self.load()
        call = self.from_host(self.train, example)
        return lambda *batch: float(call(*batch))

    def epoch(self, dataset: wl.Batch) -> Epoch:
        self.load()
        arrays = [torch.from_numpy(a).to(self.device) for a in dataset]
        order = torch.arange(len(arrays[0]), device=self.device)
        size = self.w.batch

        def one_pass() -> Tensor:
            if self.device == "cpu" and arrays[0][:size].nbytes > 1 << 14:  # gather into cache
                batches = ([a.index_select(0, i) for a in arrays] for i in order.split(size))
            else:  # one gather for the whole pass
                batches = zip(*(a.index_select(0, order).split(size) for a in arrays), strict=True)
            return torch.stack([self.train(*batch) for batch in batches]).mean()

        run = self.replayable(one_pass)

        def epoch() -> float:
            torch.randperm(len(order), out=order, device=order.device)
            return run().item()

        return epoch

    def predict(self, example: wl.Inputs) -> Predict:
        self.load()
        if self.w.kind in STOCK_CELLS:
            self.rnn.eval().requires_grad_(False)
            return self.from_host(torch.inference_mode()(self.infer), example)
        return self.from_host(self.infer, example)  # no tensor requires a gradient


class Compiled(Eager):
    """Forward, backward and update as one graph. nn.LSTM and nn.GRU cannot be traced, so they stay outside."""

    def load(self) -> None:
        super().load()
        options = {"cpp_wrapper": True} if self.variant == "cpp" else {}
        settings = {"fullgraph": True, "dynamic": False, "options": options}
        if self.w.kind in STOCK_CELLS:
            self.update = torch.compile(self.plain_update, **settings)
            return
        if any(conv.norm for conv in self.w.convs):  # torch.func does not let running statistics change
            self.loss = torch.compile(self.loss, **settings)
        else:
            self.train = torch.compile(self.whole_step, **settings)
        self.infer = torch.compile(super().infer, **settings)

    def embed(self, table: Tensor, columns: Tensor, values: Tensor) -> Tensor:
        return (table[columns] * values[..., None]).sum(1)

    def whole_step(self, *batch: Tensor) -> Tensor:
        gs, loss = torch.func.grad_and_value(self.loss)(self.raw, batch)
        self.plain_update(gs)
        return loss

    def plain_update(self, gs: Sequence[Tensor]) -> None:
        if slots(self.w) > 1:
            self.t.add_(1)
        for p, g, *kept in zip(self.raw, gs, *self.kept, strict=True):
            for old, new in zip([p, *kept], stepped(torch, self.w, p, g, kept, self.t), strict=True):
                old.copy_(new)


class Graphed(Eager):
    """A step with its pinned transfers, or a whole epoch with its gather, as one CUDA graph."""

    def replayable(self, fn: Callable[[], Tensor]) -> Callable[[], Tensor]:
        state = [*self.raw, self.t, *(each for group in (*self.kept, *self.statistics) for each in group)]
        saved = [s.clone() for s in state]
        side = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            fn()
            fn()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            out = fn()
        for s, before in zip(state, saved, strict=True):
            s.copy_(before)

        def replay(keep_alive: object = (fn, state, self.params)) -> Tensor:
            graph.replay()
            return out

        return replay

    def from_host(self, fn: Callable[..., Tensor], example: wl.Batch) -> Predict:
        pinned = [torch.from_numpy(a).pin_memory() for a in example]
        views = [p.numpy() for p in pinned]
        results: list[Tensor] = []

        def body() -> Tensor:
            out = fn(*[p.cuda(non_blocking=True) for p in pinned])
            if not results:
                results.append(torch.empty(out.shape, dtype=out.dtype, pin_memory=True))
            with torch.inference_mode():
                return results[0].copy_(out, non_blocking=True)

        replay, wait = self.replayable(body), torch.cuda.current_stream().synchronize
        result = results[0].numpy()

        def call(*arrays: np.ndarray) -> np.ndarray:
            for tensor, view, a in zip(pinned, views, arrays, strict=True):
                if a.nbytes > 1 << 18:
                    tensor.copy_(torch.from_numpy(a))  # uses several threads
                else:
                    view[...] = a
            replay()
            wait()
            return result.copy()

        return call


class CompiledGraphed(Graphed, Compiled):
    pass
