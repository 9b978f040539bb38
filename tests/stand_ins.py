"""Minimal fakes of rlkit's and baselines' loggers, for the adapters to patch.

Neither host can be installed from a registry.
"""

import collections
import os
import sys
import types


class RlkitLogger:
    def __init__(self):
        self._tabular = []
        self._tabular_outputs = []
        self._tabular_fds = {}
        self.printed = []

    def reset(self):
        self.__init__()

    def _add_output(self, file_name, arr, fds, mode="a"):
        os.makedirs(os.path.dirname(file_name), exist_ok=True)
        fds[file_name] = open(file_name, mode)  # noqa: SIM115

    def _remove_output(self, file_name, arr, fds):
        fds.pop(file_name).close()

    def add_tabular_output(self, file_name):
        self._add_output(str(file_name), self._tabular_outputs, self._tabular_fds, mode="w")

    def log(self, text):
        self.printed.append(text)

    def record_tabular(self, key, val):
        self._tabular.append((key, str(val)))

    def record_tabular_misc_stat(self, key, values, placement="back"):
        self.record_tabular(key + "Average", sum(values) / len(values))

    def dump_tabular(self):
        assert not self._tabular_fds, "the host would write its own CSV"
        self.log(dict(self._tabular))
        self._tabular.clear()


def baselines_module():
    module = types.ModuleType("logger")

    class KVWriter:
        pass

    class HumanOutputFormat(KVWriter):
        def __init__(self, file):
            self.file = file

        def writekvs(self, kvs):
            cells = {k: f"{float(v):.3g}" if hasattr(v, "__float__") else v for k, v in kvs.items()}
            self.file.write(f"{ ({self._truncate(k): v for k, v in cells.items()}) }\n")
            self.file.flush()

        def _truncate(self, text):
            return text[:30]

        def close(self):
            if self.file is not sys.stdout:
                self.file.close()

    class Logger:
        CURRENT = DEFAULT = None

        def __init__(self, dir, output_formats):
            self.name2val = collections.defaultdict(float)
            self.name2cnt = collections.defaultdict(int)
            self.dir = dir
            self.output_formats = output_formats

        def logkv(self, key, val):
            self.name2val[key] = val

        def dumpkvs(self):
            for writer in self.output_formats:
                if isinstance(writer, KVWriter):
                    writer.writekvs(self.name2val)
            self.name2val.clear()
            self.name2cnt.clear()

        def close(self):
            for writer in self.output_formats:
                writer.close()

    def make_output_format(format, ev_dir, log_suffix=""):
        if format == "stdout":
            return HumanOutputFormat(sys.stdout)
        return HumanOutputFormat(open(os.path.join(ev_dir, f"progress.{format}"), "w"))

    def configure(dir, format_strs):
        os.makedirs(dir, exist_ok=True)
        Logger.CURRENT = Logger(dir, [module.make_output_format(f, str(dir)) for f in format_strs])
        return Logger.CURRENT

    vars(module).update(KVWriter=KVWriter, HumanOutputFormat=HumanOutputFormat, Logger=Logger)
    vars(module).update(make_output_format=make_output_format, configure=configure)
    return module
