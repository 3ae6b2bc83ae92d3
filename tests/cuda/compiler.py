"""Compile kernels for an H100 as a launch would, but without a GPU. Run outside the simulator.

It reads a JSON list of [kernel, argument types], and prints each one's PTX and the linker's log.
"""

import json
import sys
from types import SimpleNamespace

ARCHITECTURE = 9, 0


def compiled(name, arguments):
    import numba
    from cuda.bindings import nvjitlink
    from numba import cuda
    from numba.cuda import dispatcher

    from simnet_dist.distance.cuda import kernels

    # numba asks the device for the architecture of each function that a kernel calls.
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=ARCHITECTURE)
    types = [getattr(numba, dtype) for dtype, _ in arguments]
    signature = tuple(t[::1] if ndim else t for t, (_, ndim) in zip(types, arguments, strict=True))
    function = getattr(kernels, name).py_func
    code, _ = cuda.compile(
        function, signature, device=False, abi="numba", cc=ARCHITECTURE, output="ltoir"
    )

    def linked(option, size_of, read):
        options = ["-arch=sm_{}{}".format(*ARCHITECTURE), "-lto", "-no-cache", option]
        linker = nvjitlink.create(len(options), options)
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, code, len(code), name)
        nvjitlink.complete(linker)
        text = bytearray(size_of(linker))
        read(linker, text)
        return text.decode()

    return {
        "ptx": linked("-ptx", nvjitlink.get_linked_ptx_size, nvjitlink.get_linked_ptx),
        "log": linked("-verbose", nvjitlink.get_info_log_size, nvjitlink.get_info_log),
    }


if __name__ == "__main__":
    json.dump([compiled(*launch) for launch in json.load(sys.stdin)], sys.stdout)
