"""The parts of TensorBoard's protobuf messages that safelog writes and reads.

Generated code works with only a few versions of protobuf, and hosts pin theirs. So these classes
are built at run time, which works with any version and needs no tensorboard.
"""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

# Each field is `name:number:type`, and `*` marks a repeated one. An enum is an int32 on the wire.
_MESSAGES = {
    "Event": "wall_time:1:double step:2:int64 file_version:3:string graph_def:4:bytes "
    "summary:5:Summary session_log:7:Status tagged_run_metadata:8:RunMetadata",
    "Status": "status:1:int32",
    "RunMetadata": "tag:1:string run_metadata:2:bytes",
    "Summary": "value:1:*Value",
    "Value": "tag:1:string simple_value:2:float image:4:Image histo:5:Histogram tensor:8:Tensor "
    "metadata:9:Metadata",
    "Image": "height:1:int32 width:2:int32 colorspace:3:int32 encoded_image_string:4:bytes",
    "Histogram": "min:1:double max:2:double num:3:double sum:4:double sum_squares:5:double "
    "bucket_limit:6:*double bucket:7:*double",
    "Tensor": "dtype:1:int32 tensor_shape:2:Shape tensor_content:4:bytes float_val:5:*float "
    "double_val:6:*double int_val:7:*int32 string_val:8:*bytes int64_val:10:*int64 "
    "bool_val:11:*bool half_val:13:*int32",
    "Shape": "dim:2:*Dimension",
    "Dimension": "size:1:int64",
    "Metadata": "plugin_data:1:PluginData display_name:2:string summary_description:3:string",
    "PluginData": "plugin_name:1:string content:2:bytes",
    # The messages that the hparams plugin stores in `PluginData.content`.
    "HParams": "experiment:2:Experiment session_start_info:3:Session session_end_info:4:Status",
    "Experiment": "hparam_infos:4:*Column metric_infos:5:*Metric",
    "Column": "name:1:string type:4:int32 domain_discrete:5:Cells",
    "Metric": "name:1:MetricName",
    "MetricName": "tag:2:string",
    "Session": "hparams:1:*Setting",
    "Setting": "key:1:string value:2:Cell",
    "Cells": "values:1:*Cell",
    "Cell": "number_value:2:double string_value:3:string bool_value:4:bool",
}

SESSION_START = SESSION_SUCCESS = 1
DT_FLOAT, DT_DOUBLE, DT_STRING = 1, 2, 7


@functools.lru_cache(maxsize=None)
def load_message_classes() -> Any:
    """Return a namespace with a class for each message."""
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="safelog", package="safelog", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields.split():
            _add_field(message, *field.split(":"))
    classes = message_factory.GetMessages([file])
    return SimpleNamespace(**{name: classes[f"safelog.{name}"] for name in _MESSAGES})


def _add_field(message: Any, name: str, number: str, field_type: str) -> None:
    field = message.field.add(name=name, number=int(number), label="LABEL_OPTIONAL")
    if field_type.startswith("*"):
        field.label = field.LABEL_REPEATED
        field_type = field_type[1:]
    # A oneof field is written even when it is zero, so zero differs from unset.
    elif name.endswith("_value"):
        field.oneof_index = 0
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
    if field_type in _MESSAGES:
        field.type = field.TYPE_MESSAGE
        field.type_name = f".safelog.{field_type}"
    else:
        field.type = getattr(field, f"TYPE_{field_type.upper()}")
