"""What NVTX ranges stand for: the user's layers and steps, or a library's own calls."""

import re
from enum import IntEnum

import polars as pl

from ..._model.manifest import Manifest
from ..._model.schema import SpanKind, SpanKinds, numbered
from ..._model.trace import end_ns, named
from . import notes

_LIBRARY = re.compile(r"(?i)nccl|nvshmem|cccl|thrust|cub|cu(blas|dnn|fft|file|solver|sparse|tensor)\w*|ucx|mpi")

_NUMBER = r"[ _#:=/(\[-]*\d+( ?/ ?\d+)?[)\]]?$"
_ITERATION = r"(?i)^((train(ing)?|global|eval|test|infer(ence)?)[ _-]?)?(step|iter|iteration|batch)"
_EPOCH = rf"(?i)^epoch($|{_NUMBER})"
_THREAD = ["process", "lane"]

is_range = pl.col("kind") == SpanKind.MODULE


class Owner(IntEnum):
    """Whose a domain's ranges are. Where ranges overlap, those of the earliest owner here are the layers."""

    USER = 0
    UNKNOWN = 1
    LIBRARY = 2


def with_owners(events: pl.DataFrame, domain_names: dict[tuple[int, int], str]) -> pl.DataFrame:
    """Replaces `domain` with `owner`. The default domain is the user's."""
    # A process's id has 24 bits.
    key = pl.when(pl.col("domain") != 0).then(pl.col("domain") * 2**24 + pl.col("process"))
    known = {domain * 2**24 + process: _owner(name) for (process, domain), name in domain_names.items()}
    of_domain = key.replace_strict(known, default=Owner.UNKNOWN.value, return_dtype=pl.Int8)
    owner = pl.when(key.is_null()).then(pl.lit(Owner.USER.value, pl.Int8)).otherwise(of_domain)
    return events.with_columns(owner=owner).drop("domain")


def _owner(domain_name: str) -> int:
    # TensorRT has a domain of its own, but its ranges are the layers of the user's network.
    if domain_name == "TensorRT":
        return Owner.USER.value
    return Owner.LIBRARY.value if _LIBRARY.fullmatch(domain_name) else Owner.UNKNOWN.value


def without_inner_domains(events: pl.DataFrame, manifest: Manifest) -> pl.DataFrame:
    """A library's range would make the user's around it a parent and no layer, so it stays only where it is alone."""
    count = events.height
    for owner in (Owner.UNKNOWN.value, Owner.LIBRARY.value):
        theirs = _spans(events, is_range & (pl.col("owner") == owner))
        if not theirs.height:
            continue
        ours = _spans(events, (is_range | (pl.col("kind") == SpanKind.OPERATOR)) & (pl.col("owner") < owner))
        # A range overlaps ours if, of ours that start before it ends, any reaches past its start.
        reach = ours.select(*_THREAD, "start_ns", reach=pl.col("end_ns").cum_max().over(_THREAD))
        met = theirs.sort("end_ns").join_asof(
            reach, left_on="end_ns", right_on="start_ns", by=_THREAD, allow_exact_matches=False, check_sortedness=False
        )
        events = events.filter(~_among(met.filter(pl.col("reach") > pl.col("start_ns"))))
    if events.height < count:
        manifest.notes.append(notes.library_ranges_left_out(count - events.height))
    return events.drop("owner")


def with_iterations(events: pl.DataFrame, manifest: Manifest) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The events and their steps, where outermost ranges are plainly iterations. Those are then not layers."""
    is_epoch = is_range & named(events, _EPOCH)
    spans = _spans(events, is_range & ~is_epoch & (pl.col("owner") != Owner.LIBRARY.value))
    reach = pl.col("end_ns").cum_max().shift().over(_THREAD)
    outermost = spans.filter(reach.is_null() | (pl.col("end_ns") > reach))
    steps = _iterations(outermost, has_epochs=events.select(is_epoch.any()).item())
    if not steps.height:
        return events, pl.DataFrame()
    title = steps["title"][0]
    manifest.notes.append(notes.ranges_taken_as_steps(steps["name"][0]))
    is_step = _among(steps)
    events = events.with_columns(
        kind=pl.when(is_step | is_epoch).then(pl.lit(SpanKind.ANNOTATION, SpanKinds)).otherwise("kind"),
        name=pl.when(is_step).then(pl.lit(title, pl.Categorical)).otherwise("name"),
    )
    return events, steps.select("start_ns", "duration_ns", *_THREAD)


def _iterations(outermost: pl.DataFrame, has_epochs: bool) -> pl.DataFrame:
    """Those of one `title`, which is a name without its number. Of several titles, the one that covers most time."""
    name = pl.col("name").cast(pl.String)
    titled = outermost.with_columns(title=name.str.replace(_NUMBER, ""))
    # A number that comes again names a stage of the work, unless each epoch counts anew.
    is_counted = (name != pl.col("title")) & (name.is_unique().all().over(*_THREAD, "title") | has_epochs)
    # Beside other ranges, a bare "step" may be the optimizer's.
    is_repeated = ((name.n_unique() == 1) & (pl.len() > 1)).over(_THREAD) & (name == pl.col("title"))
    found = titled.filter(pl.col("title").str.contains(f"{_ITERATION}$"), is_counted | is_repeated)
    longest = found.group_by("title").agg(pl.col("duration_ns").sum()).sort("duration_ns", "title").tail(1)
    return found.join(longest, on="title", how="semi", maintain_order="left")


def _spans(events: pl.DataFrame, wanted: pl.Expr) -> pl.DataFrame:
    """Some events, each with its `row` and end, with parents before their children."""
    columns = ["row", "name", "start_ns", "duration_ns", *_THREAD]
    chosen = numbered(events, "row").lazy().filter(wanted).select(*columns, end_ns)
    return chosen.sort("start_ns", "end_ns", descending=[False, True], maintain_order=True).collect()


def _among(spans: pl.DataFrame) -> pl.Expr:
    return pl.int_range(pl.len(), dtype=pl.Int32).is_in(spans["row"].implode())
