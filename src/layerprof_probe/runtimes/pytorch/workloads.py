"""What one step is: an inference, a training iteration, or a whole generation."""

from __future__ import annotations

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from ...inputs import shared_inputs
from ...protocol.errors import Refusal
from ...protocol.memory import Held, HolderKind, Memory, Sizes
from ...protocol.messages import Facts, Generation
from ...protocol.values import NEXT_TOKEN_SCORES, TEXT, TOKENS
from ..base import Arrays, Context, Live, Recorder, Tap, Workload
from ..shared import output_values
from . import accelerator, generation, huggingface, randomness, tensors
from .compiled import Compiler, is_compiled
from .memory.inspector import INSPECTOR
from .memory.sizes import SizedSteps
from .modules import modules_of
from .notes import compiler_gave_no_paths, default_loss, default_optimizer, end_of_text_ignored, tokens_differ
from .prepare import Prepared, prepare
from .recorder import TorchRecorder
from .taps import tapping

LEARNING_RATE = 1e-6


def load(context: Context, live: Live | None) -> Inference:
    subject = prepare(context.request, live, context.cleanup, context.notes)
    workload = {"infer": Inference, "train": Training, "generate": Generating}[context.request.mode](subject, context)
    workload.location = live.location if live else None
    if workload.compiler:
        workload.compiler.first_step(workload.step)
        if not workload.compiler.sites:
            context.notes.append(compiler_gave_no_paths())
    return workload


class Inference(Workload):
    has_values = True
    #: Of the function that made the model.
    location: str | None = None
    optimizer: Any = None

    def __init__(self, subject: Prepared, context: Context) -> None:
        self._context = context
        self.subject, self.request, self.notes = subject, context.request, context.notes
        self.modules = modules_of(subject.model)
        self.call = subject.call.fresh()
        self.compiler = self._compiler(context.cleanup)
        #: Called with a phase's name as it begins.
        self.mark: Callable[[str], None] = lambda phase: None
        self._is_seeded = False

    def prepare_step(self) -> None:
        self.call = self.subject.call.fresh()

    def step(self) -> None:
        self._work()
        accelerator.wait(self.subject.accelerators)

    def recorder(self) -> Recorder:
        recorder = TorchRecorder(self._context, self.modules, self.subject.accelerators, self.compiler)
        self.mark, recorder.lines.otherwise = recorder.mark_phase, self.location
        return recorder

    def inputs(self) -> Arrays:
        return {name: tensors.as_array(tensor) for name, tensor in self.subject.call.tensors().items()}

    def use(self, example: Arrays) -> None:
        self.subject = replace(self.subject, call=self.subject.call_for(example))
        self.prepare_step()

    def outputs(self) -> Arrays:
        return self._outputs(ExitStack())

    def random_layers(self) -> list[str]:
        if self.compiler:
            return []
        return randomness.drawing_modules(self.subject.model, self.subject.accelerators, self.outputs)

    def fix_seed(self) -> bool:
        self._is_seeded = True
        return True

    def _outputs(self, watching: AbstractContextManager[object]) -> Arrays:
        with self._drawing(), watching:
            result = self.subject.call.convert(torch.clone).run(self.subject.model)
            return output_values.read(result, _readable)

    def _drawing(self) -> AbstractContextManager[object]:
        return randomness.seeded(self.request.seed, self.subject.accelerators) if self._is_seeded else ExitStack()

    def tapped(self, examples: Sequence[Arrays], tap: Tap) -> list[Arrays] | None:
        if is_compiled(self.subject.model):
            return None
        results = []
        for number, example in enumerate(examples):
            self.use(example)
            results.append(self._outputs(tapping(self.subject.model, tap, number)))
        return results

    def facts(self) -> Facts:
        used = self.subject.accelerators
        return Facts(
            str(torch.__version__),
            device=used[0].type if used else "cpu",
            device_name=accelerator.name_of(used[0]) if used else None,
            threads=torch.get_num_threads(),
            batch_size=self.subject.batch,
            inputs=self.subject.call.describe(),
            compilation=self.compiler.facts() if self.compiler else None,
            memory=Memory(self.held()),
        )

    def holders(self) -> list[tuple[str, object]]:
        inputs = list(self.subject.call.tensors().values())
        return [("model", self.subject.model), (type(self.optimizer).__name__, self.optimizer), ("inputs", inputs)]

    def held(self) -> list[Held]:
        """What lasts through a step."""
        counted: set[int] = set()
        on_device = bool(self.subject.accelerators)
        optimizers = [(type(self.optimizer).__name__, self.optimizer)] if self.optimizer else []
        held = INSPECTOR.of_models([("model", self.subject.model)], optimizers, counted, on_device)
        inputs = INSPECTOR.new_bytes(self.subject.call.tensors().values(), counted, on_device)
        return [*held, Held(HolderKind.VARIABLE, "inputs", inputs)] if inputs else held

    def sizes(self, by_length: bool, sizes: Sequence[int] | None) -> Sizes:
        return SizedSteps(self, self._context.folder, by_length).measure(sizes)

    def _work(self) -> None:
        self._forward()

    def _forward(self) -> Any:
        return self.subject.model(*self.call.args, **self.call.kwargs)

    def _compiler(self, cleanup: ExitStack) -> Compiler | None:
        model = self.subject.model
        roots = [""] if self.request.compile else [path for path, module in self.modules if is_compiled(module)]
        if not roots:
            return None
        if self.request.mode == "generate":
            raise Refusal(
                "Generation compiles again for each new length, so it cannot be profiled compiled. Use one or "
                "the other."
            )
        compiler = Compiler.anew(model, roots, cleanup)
        if self.request.compile and not is_compiled(model):
            self.subject = replace(self.subject, model=torch.compile(model))
        return compiler


def _readable(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return tensors.as_array(value)
    # An object may note where its tensors are, which is no part of the answer.
    if isinstance(value, (torch.device, torch.dtype)):
        return None
    return huggingface.without_cache(value)


class Training(Inference):
    def __init__(self, subject: Prepared, context: Context) -> None:
        super().__init__(subject, context)
        weights = [weight for weight in subject.model.parameters() if weight.requires_grad]
        if not weights:
            raise Refusal("The model has no weight that needs a gradient, so it cannot be trained. Use --mode infer.")
        self.loss = subject.loss or _default_loss
        self.optimizer = subject.optimizer or torch.optim.SGD(weights, lr=LEARNING_RATE)
        if not callable(self.loss) or not isinstance(self.optimizer, torch.optim.Optimizer):
            raise Refusal(
                "The loss must be a function of the model's output, and the optimizer a torch.optim.Optimizer."
            )
        if isinstance(self.optimizer, torch.optim.LBFGS):
            raise Refusal("LBFGS runs the model again within its step, so it has no phases. Use another optimizer.")
        self.sources = [tensor for tensor in subject.call.tensors().values() if tensor.requires_grad]
        stepped = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        if not set(map(id, stepped)) & set(map(id, weights)):
            raise Refusal(
                "The optimizer has none of the model's weights. Make it after moving or converting the model."
            )
        if subject.loss is None:
            self.notes.append(default_loss())
        if subject.optimizer is None:
            self.notes.append(default_optimizer(LEARNING_RATE))
        if subject.borrowed:
            self._keep(list({id(weight): weight for weight in weights + stepped}.values()), context.cleanup)
        subject.model.zero_grad()
        self.optimizer.zero_grad()
        context.cleanup.enter_context(torch.enable_grad())

    def _work(self) -> None:
        self.mark("forward")
        loss = self.loss(self._forward())
        self.mark("backward")
        loss.backward()
        self.mark("optimizer")
        self.optimizer.step()
        self.optimizer.zero_grad()
        for tensor in self.sources:
            tensor.grad = None

    def _keep(self, weights: list[Any], cleanup: ExitStack) -> None:
        saved = [(weight, weight.detach().to("cpu", copy=True), weight.grad) for weight in weights]
        # The user may hold on to the optimizer's own dicts, so those are put back rather than rebuilt.
        state, groups = self.optimizer.state, [(group, dict(group)) for group in self.optimizer.param_groups]
        self.optimizer.state = defaultdict(dict, {key: copy.deepcopy(value) for key, value in state.items()})

        def restore() -> None:
            for weight, values, gradient in saved:
                weight.data.copy_(values)
                weight.grad = gradient
            self.optimizer.state = state
            for group, settings in groups:
                group.clear()
                group.update(settings)

        cleanup.callback(restore)


def _default_loss(output: Any) -> Any:
    found = {name: tensor for name, tensor in tensors.find(output) if tensor.requires_grad}
    if not found:
        raise Refusal("No output of the model has a gradient. Return (model, inputs, loss) from a factory.")
    return found["loss"] if "loss" in found else next(iter(found.values())).float().square().mean()


class Generating(Inference):
    """Greedy, and always of the same length, so that every step does the same work."""

    def __init__(self, subject: Prepared, context: Context) -> None:
        super().__init__(subject, context)
        model = subject.model
        if not hasattr(model, "generate") or not getattr(model, "can_generate", lambda: False)():
            raise Refusal(
                f"A {type(model).__name__} cannot generate text. Use a Hugging Face model with a language head."
            )
        self._check_length("Shorten the example, or lower" if self.request.example else "Lower --sequence-length or")
        self.results: list[Any] = []
        self.began = self.tokens = 0
        self._greedy: dict[str, Any] = {"do_sample": False, "num_beams": 1}
        # With a static cache on an accelerator, `generate` would compile itself.
        if hasattr(model.generation_config, "disable_compile"):
            self._greedy["disable_compile"] = True
        #: Those of a timed step.
        self.options = dict(self._greedy)

    @property
    def _no_token(self) -> int:
        """An id that no token has."""
        return self.subject.model.config.get_text_config().vocab_size

    def use(self, example: Arrays) -> None:
        super().use(example)
        self._check_length("Shorten the example, or lower")
        self.results.clear()

    def outputs_along(self, reference_file: str) -> Arrays:
        outputs = self.outputs()
        reference = shared_inputs.read(reference_file).get(TOKENS)
        if reference is not None and reference.tolist() != outputs[TOKENS].tolist():
            with self._drawing():
                outputs[NEXT_TOKEN_SCORES] = generation.logits_along(self._generate_freely, reference, self._no_token)
        return outputs

    def _outputs(self, watching: AbstractContextManager[object]) -> Arrays:
        """Only the prompt's pass is watched: after it, two models may be reading different tokens."""
        end_tokens = self.call.named().get("eos_token_id", self.subject.model.generation_config.eos_token_id)
        with self._drawing(), ExitStack() as prompt:
            prompt.enter_context(watching)
            tokens, logits = generation.written(self._generate_freely, end_tokens, prompt.close)
        if self._tokenizer is None:
            return {TOKENS: tokens, NEXT_TOKEN_SCORES: logits}
        return {TOKENS: tokens, TEXT: generation.texts(self._tokenizer, tokens), NEXT_TOKEN_SCORES: logits}

    @cached_property
    def _tokenizer(self) -> Any | None:
        return huggingface.tokenizer_of(self.subject.model, self.request)

    def _generate_freely(self, **options: Any) -> Any:
        """Unlike a timed step, it may end early."""
        prompt = self.subject.call.convert(torch.clone).named()
        return self.subject.model.generate(
            **{**prompt, **self._greedy, "max_new_tokens": self.request.new_tokens, **options}
        )

    def _check_length(self, remedy: str) -> None:
        config, prompt = self.subject.model.config, self.subject.call.named().get("input_ids")
        limit = getattr(config.get_text_config(), "max_position_embeddings", None)
        if not limit or prompt is None or config.is_encoder_decoder:
            return
        if prompt.shape[-1] + self.request.new_tokens > limit:
            raise Refusal(f"The model takes {limit} tokens in all. {remedy} --new-tokens.")

    def _work(self) -> None:
        self.mark("prefill")
        self.began, self.tokens = time.perf_counter_ns(), -1
        result = self._generate(self.request.new_tokens, streamer=self)
        if self.tokens < self.request.new_tokens and "eos_token_id" not in self.options:
            # `min_new_tokens` would add a pass over the whole vocabulary to each token.
            self.options["eos_token_id"] = self._no_token
            self.notes.append(end_of_text_ignored(self.tokens))
            self._work()
        elif self.tokens < self.request.new_tokens:
            raise Refusal(f"The model stops generating after {self.tokens} token(s). Lower --new-tokens.")
        else:
            self.results.append(getattr(result, "sequences", result).tolist())

    def put(self, tokens: Any) -> None:
        """As a streamer, this is given the prompt and then each new token."""
        self.tokens += 1
        if self.tokens == 1:
            self.first_token_ns = time.perf_counter_ns() - self.began
        if self.tokens >= 1:
            self.mark("decode")

    def end(self) -> None:
        """The streamer's other method."""

    def facts(self) -> Facts:
        if any(tokens != self.results[0] for tokens in self.results):
            self.notes.append(tokens_differ())
        results = (self._generate(count, return_dict_in_generate=True) for count in (1, self.request.new_tokens))
        first, last = (_cache_bytes(getattr(result, "past_key_values", None), set()) or None for result in results)
        return replace(super().facts(), generation=Generation(self.request.new_tokens, first, last))

    def _generate(self, count: int, **options: Any) -> Any:
        return self.subject.model.generate(**{**self.call.named(), **self.options, "max_new_tokens": count, **options})


def _cache_bytes(value: Any, seen: set[int]) -> int:
    """Caches are objects of many kinds, which all keep their tensors in attributes and lists."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        return tensors.size_bytes(value)
    inside = value if isinstance(value, (tuple, list)) else getattr(value, "__dict__", {}).values()
    return sum(_cache_bytes(each, seen) for each in inside if not isinstance(each, type))
