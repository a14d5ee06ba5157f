"""How --help is laid out: a command's usage and examples, and then its options in groups."""

from typing import Any

from typer.core import TyperCommand

#: A flag that is in none of these is listed first, under "Options".
GROUPS = {
    "The model": ["--arg", "--weights", "--fetch", "--trust-remote-code", "--allow-pickle"],
    "Inputs": ["--input", "--example", "--dataset", "--processor", "--shape", "--batch", "--sequence-length", "--seed"],
    "How it runs": [
        "--mode", "--new-tokens", "--device", "--threads", "--dtype", "--compile", "--runtime", "--provider",
        "--option", "--python",
    ],
    "Measuring": ["--skip", "--steps", "--stop", "--runs", "--warmup", "--processes", "--timeout"],
    "On a cluster": ["--scheduler", "--each-machine"],
    "The device's peaks": ["--gpu", "--peak-tflops", "--peak-gbps"],
    "Output": ["--output", "--no-report", "--html", "--format", "--sort", "--top", "--search", "--fold"],
}  # fmt: skip
EXAMPLES = {
    "record": ["--stop train.py --epochs 3", "-o serve.lprof -m app.main"],
    "run": ["hf:microsoft/resnet-50 --batch 8", "models.py:Net --input 1x3x224x224 --weights best.pt"],
    "import": ["trace.json.gz -o trace.lprof", "replay.json.gz capture.json.gz -o both.lprof"],
    "show": ["trace.json.gz --table idle", "model.lprof --sort duration_us --top 10"],
    "report": ["trace.json.gz -o trace.html", "profiles/ -o site/"],
    "compare": ["models.py:build exported.py:build --dataset examples", "hf:google-t5/t5-small --with dtype=bfloat16"],
    "tune": ["demo", "train.py", "hf:ORG/NAME --dataset texts.txt --fail-on 'top1<99' -o tuned"],
    "fit": ["models.py:build --mode train --memory 16GiB"],
    "diff": ["before.lprof after.lprof --fail-on 'latency>5%'"],
    "sweep": ["demo --batch 1,4,16 --budget 50 -o sweep"],
    "export": ["model.lprof -o trace.json"],
    "doctor": ["--python other-env/bin/python"],
}


class Command(TyperCommand):
    """The arguments are explained in the command's own text."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if each.param_type_name == "argument")]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Examples"):
            for example in EXAMPLES[str(self.name)]:
                formatter.write(f"  layerprof {self.name} {example}\n")
        options = [each for each in self.get_params(ctx) if each.param_type_name == "option"]
        grouped = {
            title: [each for flag in flags for each in options if flag in each.opts] for title, flags in GROUPS.items()
        }
        shown = [each for each in options if each.get_help_record(ctx)]
        others = [each for each in shown if not any(each in group for group in grouped.values())]
        for title, group in ({"Options": others} | grouped).items():
            if group:
                with formatter.section(title):
                    formatter.write_dl([each.get_help_record(ctx) for each in group], col_max=24)
