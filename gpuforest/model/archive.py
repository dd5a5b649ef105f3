"""The model file: a zip of one JSON header and NumPy arrays. See docs/model-format.md."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from gpuforest.files import StrPath, replacing

FORMAT = "gpuforest"
VERSION = 3
HEADER = "model.json"
_MAX_DEFLATED_BYTES = 1 << 12  # of an array. Deflating takes many times as long as writing

State = dict[str, Any]
# By tag and version: what turns a state into that of the next version. See `older_formats`.
UPGRADES: dict[tuple[str, int], Callable[[State], State]] = {}


class ModelFileError(ValueError):
    """A file is not a model that this version can open.

    `gpuforest.load` raises it for a file that is damaged, is of another kind, or comes from a later
    version of gpuforest. Its message says which.

    Examples
    --------
    >>> import gpuforest
    >>> try:
    ...     gpuforest.load(gpuforest.__file__)
    ... except gpuforest.ModelFileError as error:
    ...     print("is not a gpuforest model" in str(error))
    True
    """


class Serializable:
    """Something that can be kept in a model file, alone or inside another such thing.

    A state may hold None, bools, numbers, strings, lists, tuples, dicts, NumPy arrays and other
    `Serializable` objects. A file names each object's class by its tag, which must never change:

        class Forest(Serializable, tag="Forest"): ...

    A class of gpuforest that declares no tag has its own name as one. A user's subclass is saved as
    the nearest of those.
    """

    _kinds: ClassVar[dict[str, type["Serializable"]]] = {}  # by tag
    _tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if tag or cls.__module__.startswith("gpuforest."):
            cls._tag = tag or cls.__name__
            Serializable._kinds[cls._tag] = cls

    def _state(self) -> State:
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: State) -> Self:
        """Rebuild an object. The state is untrusted: `require` all that later calls rely on."""
        raise NotImplementedError

    def save(self, path: StrPath) -> None:
        """Write a file that `gpuforest.load` opens.

        Parameters
        ----------
        path
            The file to write. If the write fails, an earlier file stays as it was.

        Examples
        --------
        >>> import gpuforest, tempfile
        >>> forest = gpuforest.DecisionTreeClassifier().fit([[0], [1]], ["B", "T"]).forest_
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     forest.save(f"{folder}/forest.gpf")
        ...     gpuforest.load(f"{folder}/forest.gpf") == forest
        True
        """
        arrays: list[np.ndarray] = []
        header = {"format": FORMAT, "version": VERSION, "model": _encode(self, arrays)}
        with (
            replacing(path) as scratch,
            zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
        ):
            with archive.open(HEADER, "w") as member:
                member.write(json.dumps(header).encode())
            for number, array in enumerate(arrays):
                is_large = array.nbytes > _MAX_DEFLATED_BYTES
                archive.compression = zipfile.ZIP_STORED if is_large else zipfile.ZIP_DEFLATED
                with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def require(condition: object, fault: str) -> None:
    """Refuse a state that is being loaded, unless `condition` holds."""
    if not condition:
        raise ValueError(fault)


def read(path: StrPath) -> Any:
    """Open a model file whose classes have been imported."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read(HEADER))
                require(header["format"] == FORMAT, "it is in another format")
                if header["version"] > VERSION:
                    raise ModelFileError(
                        f"{path} has format version {header['version']}, and this gpuforest reads "
                        f"up to {VERSION}. Upgrade gpuforest to open it."
                    )
                require(header["version"] in range(1, VERSION + 1), "its version is unknown")
                model = _decode(header["model"], archive, header["version"])
                require(isinstance(model, Serializable), "it holds no model")
                return model
        except ModelFileError:
            raise
        except _DAMAGE as error:
            raise ModelFileError(
                f"{path} is damaged or is not a gpuforest model ({type(error).__name__}: {error})."
            ) from error


_DAMAGE = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError),
    *(SyntaxError, TypeError, ValueError, zipfile.BadZipFile, zlib.error),
)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """The JSON form of a value. Numeric arrays are appended to `arrays` and named by position."""

    def each(items: Any) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    match value:
        case np.bool_() | np.number() | np.str_():
            return _encode(value.item(), arrays)
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case dict():
            return {"keys": each(value), "values": each(value.values())}
        case np.ndarray() if value.dtype == object and value.ndim == 1:
            return {"objects": each(value)}
        case np.ndarray():
            arrays.append(np.asarray(value, order="C"))
            return {"array": len(arrays) - 1}
        case Serializable():
            state = value._state()
            return {
                "kind": value._tag,
                "state": dict(zip(state, each(state.values()), strict=True)),
            }
    raise TypeError(f"A model file cannot hold {value!r}; use pickle for this model.")


def _decode(value: Any, archive: zipfile.ZipFile, version: int) -> Any:
    def each(items: Any) -> list[Any]:
        return [_decode(item, archive, version) for item in items]

    match value:
        case list():
            return each(value)
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(each(items))
        case {"keys": keys, "values": values}:
            return dict(zip(each(keys), each(values), strict=True))
        case {"objects": items}:
            return np.fromiter(each(items), object)
        case {"array": number}:
            return _read_array(archive.read(f"{number}.npy"))
        case {"kind": kind, "state": state}:
            fields = dict(zip(state, each(state.values()), strict=True))
            for earlier in range(version, VERSION):
                if upgrade := UPGRADES.get((kind, earlier)):
                    fields = upgrade(fields)
            return Serializable._kinds[kind]._from_state(fields)
    require(not isinstance(value, dict), "its header has an entry of unknown form")
    return value


def _read_array(content: bytes) -> np.ndarray:
    """Unlike `np.load`, this allocates by the bytes present and not by the shape claimed."""
    stream = io.BytesIO(content)
    require(np.lib.format.read_magic(stream) == (1, 0), "an array is not in .npy format 1.0")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    require(not fortran_order, "an array is not in row order")
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).copy()
