"""An ONNX file and its external data, through the optional onnx package."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from drcli.errors import InputError
from drcli.formats.output import Output
from drcli.formats.source import Location, Source, damage_reported
from drcli.resources import require_memory

LARGEST_FILE = 2**31 - 2**20  # Protocol Buffers end at 2 GiB
_SMALLEST_EXTERNAL = 1024


def is_onnx(head: bytes) -> bool:
    """It starts with a small IR version and another field. safetensors has its brace at 8."""
    return bool(re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42](?!.\0{4}\{)", head, re.S))


class OnnxFile:
    left_out: Sequence[str] = ()

    def __init__(self, source: Source, folder: str) -> None:
        try:
            import onnx
        except ImportError:
            raise InputError(f"{source.name} needs onnx; pip install 'drcli[onnx]'") from None
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

        require_memory(2 * source.size, f"{source.name}: the model")
        with damage_reported(source.name, "ONNX file", DecodeError):
            self.model = onnx.load_model_from_string(source.read_bytes())
            if not self.model.opset_import:
                raise ValueError("it names no opset")
        tensors = onnx.external_data_helper._get_all_tensors(self.model)
        places = (entry for tensor in tensors for entry in tensor.external_data)
        files = {os.path.join(folder, place.value) for place in places if place.key == "location"}
        self._inputs = [Location(file) for file in files]
        for location in self._inputs:
            location.require()
        self.size = source.size + sum(map(os.path.getsize, files))
        require_memory(self.size, f"{source.name}: the external data")
        with damage_reported(source.name, "ONNX model", onnx.checker.ValidationError):
            onnx.load_external_data_for_model(self.model, folder)

    def write(self, file: str, force: bool) -> int:
        """Returns the bytes written: to one file if they fit, and else to FILE.data too."""
        output = Output(file, force=force, inputs=self._inputs)
        tensors = self.model.graph.initializer
        if self.size < LARGEST_FILE or sum(len(t.raw_data) for t in tensors) < LARGEST_FILE:
            with output.open() as stream:
                return stream.write(self.model.SerializeToString())
        from onnx.external_data_helper import set_external_data

        if output.is_stream:
            raise InputError("a model of over 2 GiB takes two files; name one with -o")
        data = Output(f"{file}.data", force=force, inputs=self._inputs)
        with output.open() as stream, data.open() as data_stream:
            offset = 0
            for tensor in tensors:
                if len(content := tensor.raw_data) >= _SMALLEST_EXTERNAL:
                    set_external_data(tensor, Path(data.file).name, offset, len(content))
                    tensor.ClearField("raw_data")
                    offset += data_stream.write(content)
            return offset + stream.write(self.model.SerializeToString())
