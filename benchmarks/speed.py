"""Time every way of using nightseg, each beside its baseline or its floor.

    python benchmarks/speed.py [SECTION...] [--data DATA] [--write]

It prints Markdown; --write also puts the tables and the plot into docs/speed.md. Without a SECTION it runs those of
inference, in under five minutes on two cores, and `all` runs the rest too. DATA holds bdd/, nuimages/ and camvid/, for
`precision`, `realtime` and `targets`. Run nothing else meanwhile. With a GPU it runs `ciconv` and `gpu`.
"""

import argparse
import os
import platform
import re
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

import torch
from measuring import DEVICE
from timings.frames import frames, networks, precision
from timings.gpu import gpu
from timings.interfaces import cold, interfaces
from timings.invariants import ciconv, invariants
from timings.learning import commands, loader, training
from timings.plot import draw_plot
from timings.scale import scaling, scoring
from timings.streams import live, realtime, steps, streams
from timings.targets import targets

from nightseg.files import write_text
from nightseg.parallel import cores

PAGE = Path(__file__).parent.parent / "docs/speed.md"
INFERENCE = (frames, precision, streams, steps, realtime, cold, ciconv, targets, live, interfaces)
OTHERS = (networks, invariants, commands, training, loader, scoring, scaling)
SECTIONS = {section.__name__: section for section in (*INFERENCE, *OTHERS, gpu)}


def machine():
    listing = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", listing)), platform.processor() or platform.machine())
    known = {"avx2": "AVX2", "avx512f": "AVX-512", "avx512_vnni": "VNNI", "avx512_bf16": "bfloat16"}
    features = ", ".join(label for flag, label in known.items() if flag in listing.split())
    processor = f"{cores()} cores of {name}" + (f" ({features})" if features else "")
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else processor
    return f"{device}; ONNX Runtime {version('onnxruntime')}, PyTorch {version('torch')}"


def write_section(name, table):
    """Replace what stands between `<!-- name -->` and `<!-- end -->`."""
    text = f"<!-- {name} -->\n{table}\n\n<sub>`{name}`: {machine()}</sub>\n<!-- end -->"
    write_text(PAGE, re.sub(rf"(?s)<!-- {name} -->.*?<!-- end -->", lambda _: text, PAGE.read_text("utf-8")))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"all, {', '.join(SECTIONS)}")
    parser.add_argument("--data", help="by default, NIGHTSEG_DATA")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - {"all", *SECTIONS}:
        parser.error(f"there is no section {min(unknown)}")
    if arguments.data:
        os.environ["NIGHTSEG_DATA"] = arguments.data
    unnamed = (*INFERENCE, *OTHERS) if "all" in arguments.sections else (ciconv, gpu) if DEVICE == "cuda" else INFERENCE
    failed = []
    print(machine())
    for section in [SECTIONS[name] for name in arguments.sections if name != "all"] or unnamed:
        name, started = section.__name__, time.perf_counter()
        try:
            table = section()
            print(f"\n### {name} (took {time.perf_counter() - started:.0f} s)\n\n{table}", flush=True)
            if arguments.write:
                write_section(name, table)
            if arguments.write and section is frames:
                draw_plot(PAGE.with_name("speed.png"))
        except Exception:  # the later sections still count
            traceback.print_exc(limit=-3)
            failed.append(name)
    return f"These sections failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
