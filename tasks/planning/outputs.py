"""The layers that a dataset yields: one for each input and method."""

import json
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from subzarr.errors import InputError
from subzarr.layout.format.aggregates import MEANS
from subzarr.layout.format.dimensions import Dimension, attributes_as_json
from subzarr.layout.format.layers import default_fill, widened
from subzarr.methods import MEAN, MODE, Method
from subzarr.tasks.planning.inputs import Input, as_name, can_name_a_layer, plain_spelling
from subzarr.tasks.sources.pieces import Scaling, scaling_of

FIT_FLOAT32 = ("float32", "int8", "uint8", "int16", "uint16")
_ABOUT_CLASSES = ("flag_values", "flag_masks", "flag_meanings")


class Output(NamedTuple):
    """A layer, and the band or variable that it is made from."""

    name: str
    band: int
    dtype: str
    fill: int | None  # None is NaN
    units: str | None
    method: str = ""  # empty in the first release, whose recipes had one
    variable: str = ""
    attributes: str = "{}"  # as JSON
    is_series: bool = False
    axes: tuple[Dimension, ...] = ()
    classes: Dimension | None = None
    is_wide: bool = False  # whether float32 would round away what it is to show

    def __str__(self) -> str:
        facts = [self.variable or f"band {self.band}", self.dtype]
        facts += [f"fill {self.fill}"] * (self.fill is not None)
        facts += [f"in {self.units}"] * bool(self.units) + ["time"] * self.is_series
        facts += [f"{len(axis.values)} {axis.name}" for axis in self.axes]
        return f"{self.name} ({', '.join(facts)})"

    @property
    def key(self) -> tuple[str, int]:
        return self.variable, self.band


class DimensionNames:
    """Each name is for one coordinate. Where it is `taken`, the layer's goes before it."""

    def __init__(self, taken: Collection[str], outputs: Sequence[Output]) -> None:
        self._taken = {name.lower() for name in taken}
        self._named = {axis.name.lower(): axis for output in outputs for axis in output.axes}

    def of(self, dimension: Dimension, layer: str) -> Dimension:
        own = as_name(dimension.name)
        for name in (own, f"{layer}_{own}"):
            if name.lower() not in self._taken and can_name_a_layer(name):
                known = self._named.setdefault(name.lower(), dimension._replace(name=name))
                if known.values == dimension.values:
                    return known
        raise InputError(f"{layer}_{own} is taken; choose another name with --layer")


def method_for(inputs: Sequence[Input]) -> Method:
    """`mode` for class codes, and `mean` for all else."""
    kinds = {
        given.band in file.header.classes: file.name
        if given.variable
        else f"band {given.band} of {file.name}"
        for given in inputs
        for file in given.files
    }
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} has a palette or class names, and {kinds[False]} has none; "
            "say which they are with --method mode or --method mean"
        )
    return MODE if True in kinds else MEAN


def outputs_of(
    given: Input,
    methods: Sequence[Method],
    scaling: Scaling,
    names: DimensionNames,
    classes: Callable[[Input], Sequence[float]],
) -> list[Output]:
    """The first method takes the input's name, and the others add their own."""
    named = {m: given.name + f"_{m.name}" * bool(number) for number, m in enumerate(methods)}
    axes, outputs = tuple(names.of(axis, given.name) for axis in given.axes), []
    is_wide = np.result_type(*(band.dtype for band in given.versions)).name not in FIT_FLOAT32
    for method, name in named.items():
        about = json.loads(given.variable.attributes) if given.variable else {}
        units, by_class = given.units, None
        if not method.keeps_type:
            about = {key: value for key, value in about.items() if key not in _ABOUT_CLASSES}
        if method.coarsening.needs_means:
            title = f"Standard deviation of {about.get('long_name', given.name)} within the cell"
            about = {"long_name": title, MEANS: named[MEAN]}
        if method.splits_by_class:
            about, units = {"long_name": "Share of the cell's valid area in each class"}, "1"
            codes = [int(code) if float(code).is_integer() else code for code in classes(given)]
            by_class = Dimension.of(f"{given.name}_class", codes, {})
        outputs.append(
            Output(
                name,
                given.band,
                *_type_for(given, method, scaling),
                units,
                method.name,
                given.key[0],
                attributes_as_json(about),
                bool(given.files[0].steps),
                axes,
                by_class,
                is_wide and (method.coarsening.needs_means or method.splits_by_class),
            )
        )
    return outputs


def _type_for(given: Input, method: Method, scaling: Scaling) -> tuple[str, int | None]:
    """A type and fill for one band of all the files. The fill can never be a valid pixel."""
    bands = given.versions
    dtype = np.result_type(*(band.dtype for band in bands))
    if not method.keeps_type:
        return "float32", None
    if dtype.kind == "f" or any(scaling_of(band, scaling) != (1, 0) for band in bands):
        return np.result_type(dtype, np.float32).name, None
    tags, limits = {float(band.nodata or "nan") for band in bands}, np.iinfo(dtype)
    if len(tags) == 1 and (tag := tags.pop()).is_integer() and limits.min <= tag <= limits.max:
        return dtype.name, int(tag)
    # 64-bit pixels beyond 2**53 are refused when read, so the extremes are free.
    wider = widened(dtype)
    return wider.name, int(default_fill(wider))


def kept_if_it_serves(stored: Output, wanted: Output) -> Output:
    """The stored layer, if it can hold all that today's sources need."""
    meanings = [
        (o.name, o.key, o.is_series, [axis.values for axis in o.axes]) for o in (stored, wanted)
    ]
    if meanings[0] != meanings[1] or not np.can_cast(wanted.dtype, stored.dtype):
        return wanted
    if stored.is_series and len({plain_spelling(o.units) for o in (stored, wanted) if o.units}) > 1:
        return wanted  # the files that could have shown this may have gone
    if stored.fill is None or stored.fill == wanted.fill:
        return stored
    limits = np.iinfo(wanted.dtype)
    return wanted if limits.min <= stored.fill <= limits.max else stored
