"""A vLLM plug-in that stands in for the CPU kernels, which vLLM's wheel lacks.

It serves decoder models without speculation. The scheduler, the caches and the models are vLLM's.
"""

import torch


def _requests(mapping, starts):
    """Each request's place in the batch, its row in the tables, and its tokens in the batch."""
    bounds = starts.tolist()
    for index, row in enumerate(mapping.tolist()):
        yield index, row, slice(bounds[index], bounds[index + 1])


def _length(span):
    return span.stop - span.start


class Kernels:
    @staticmethod
    def prepare_prefill_inputs_cpu(ids, _upcoming, mapping, starts, tokens, prompts, computed):
        for _, row, span in _requests(mapping, starts):
            if computed[row] < prompts[row]:
                ids[span] = tokens[row, computed[row] :][: _length(span)]

    @staticmethod
    def prepare_pos_seq_lens_cpu(mapping, starts, computed, positions, lengths):
        lengths.zero_()
        for index, row, span in _requests(mapping, starts):
            lengths[index] = computed[row] + _length(span)
            positions[span] = torch.arange(computed[row], lengths[index])

    @staticmethod
    def combine_sampled_and_draft_tokens_cpu(ids, mapping, last, starts, lengths, prompts, *_):
        for index, row, span in _requests(mapping, starts):
            if lengths[index] > prompts[row]:
                ids[span.stop - 1] = last[row].item()
        return starts[1 : len(mapping) + 1].long() - 1

    @staticmethod
    def post_update_cpu(
        mapping, computed, last, _bins, new, counts, _rejected, starts, tokens, total
    ):
        for index, row, span in _requests(mapping, starts):
            if counts[index]:
                last[row] = tokens[row, total[row]] = new[index].item()
                total[row] += 1
            computed[row] += _length(span)

    @staticmethod
    def gather_block_table_cpu(table, output, mapping, *_):
        output[: len(mapping)] = table[mapping]

    @staticmethod
    def compute_slot_mapping_cpu(table, slots, mapping, starts, positions, size, _enabled, padding):
        slots.fill_(padding)
        for _, row, span in _requests(mapping, starts):
            slots[span] = table[row, positions[span] // size] * size + positions[span] % size

    @staticmethod
    def gumbel_sample_cpu(logits, mapping, temperatures, _seeds, _positions, divides, *_):
        heat = temperatures[mapping].unsqueeze(1)
        noise = -torch.empty_like(logits).exponential_().log()
        return (logits + noise * (heat if divides else heat > 0)).argmax(1)

    @staticmethod
    def cpu_attn_get_scheduler_metadata(**_):
        return None

    @staticmethod
    def cpu_attn_reshape_and_cache(keys, values, key_cache, value_cache, slots, *_, **__):
        size, used = key_cache.shape[2], slots >= 0
        for cache, new in ((key_cache, keys), (value_cache, values)):
            cache[slots[used] // size, :, slots[used] % size] = new[: len(slots)][used]

    @staticmethod
    def cpu_attention_with_kv_cache(query, key_cache, value_cache, output, seq_lens, **given):
        for index, _, span in _requests(seq_lens, given["query_start_loc"]):
            length, blocks = int(seq_lens[index]), given["block_table"][index]
            keys, values = (
                cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length].float()
                for cache in (key_cache, value_cache)
            )
            visible = torch.ones(_length(span), length, dtype=torch.bool).tril(
                length - _length(span)
            )
            output[span] = torch.nn.functional.scaled_dot_product_attention(
                query[span].transpose(0, 1).float(),
                keys,
                values,
                visible,
                scale=given["scale"],
                enable_gqa=True,
            ).transpose(0, 1)


def _pack_experts(weight, packed, _isa):
    """A layout of its own, so that packing twice or never changes the result."""
    packed.copy_(weight.roll(1, 2))


def _run_experts(output, rows, packed_up, packed_down, _bias, _other_bias, shares, choices, *_):
    output.zero_()
    for expert, packed in enumerate(zip(packed_up, packed_down, strict=True)):
        up, down = (one.roll(-1, 1).float() for one in packed)
        gate, value = (rows.float() @ up.T).chunk(2, 1)
        share = (shares * (choices == expert)).sum(1, keepdim=True)
        output += share * (torch.nn.functional.silu(gate) * value @ down.T)


def register():
    from vllm import _cpu_ops
    from vllm.model_executor.custom_op import CustomOp
    from vllm.platforms import CpuArchEnum, cpu

    # Only on x86 does vLLM insist on Triton.
    cpu.CpuPlatform.get_cpu_architecture = classmethod(lambda _kind: CpuArchEnum.OTHER)
    torch.accelerator.empty_cache = lambda: None
    torch.accelerator.synchronize = lambda *_device: None
    torch.accelerator.current_device_index = lambda: 0
    torch.ops._C.init_cpu_memory_env = lambda _nodes: None
    torch.ops._C.prepack_moe_weight, torch.ops._C.cpu_fused_moe = _pack_experts, _run_experts
    CustomOp.enabled = classmethod(lambda _kind: False)
    for name, kernel in vars(Kernels).items():
        if isinstance(kernel, staticmethod):
            setattr(_cpu_ops, name, kernel.__func__)
    _let_workers_sleep()


def _let_workers_sleep():
    """The worker for GPUs calls these hooks, and the one for CPUs ignores a sleep."""
    from vllm.model_executor.model_loader.base_loader import get_bound_model_loader
    from vllm.v1.worker.cpu_worker import CPUWorker

    def loader_of(worker):
        return get_bound_model_loader(worker.get_model())

    CPUWorker.sleep = lambda worker, level=1: loader_of(worker).on_sleep(level)
    CPUWorker.wake_up = lambda worker, tags=None: loader_of(worker).on_wake_up(tags)
