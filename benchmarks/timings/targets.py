"""The project's goals for speed, each against what the other sections measure."""

from measuring import Table

from timings.frames import LRASPP, REFINENET, baseline_time, model_time, night_scores
from timings.interfaces import cold_segment
from timings.invariants import BATCH, ciconv_times
from timings.streams import bare_rate, clip_figures, rate


def targets():
    def at_least(work, least, found, form="{:.1f}×"):
        return [work, f"at least {form.format(least)}", form.format(found), "yes" if found >= least else "**no**"]

    def at_most(work, most, found, form="{:.2f}"):
        return [work, f"at most {form.format(most)}", form.format(found), "yes" if found <= most else "**no**"]

    def gain(name, baseline, size):
        return baseline_time(baseline, size) / model_time(name, size)

    def share(kind):
        return rate("fast", "1920×1080", kind) / bare_rate("fast", "1920×1080")

    losses = [
        exact - own for exact, own in zip(night_scores("default", float32=True), night_scores("default"), strict=True)
    ]
    every, keyed = clip_figures("default", False), clip_figures("default", True)
    dense, fused = ciconv_times(BATCH, "W", 0.5)[1]
    rows = [
        at_least(f"`default` against {REFINENET}, 480×360", 16, gain("default", REFINENET, "480×360")),
        at_most("the mIoU that it loses against float32, on the worse night set", 0.5, max(losses)),
        at_least(f"`fast` against {LRASPP}, 640×360", 6, gain("fast", LRASPP, "640×360")),
        at_least("`default --realtime` against every frame, on `camvid/clip`", 3, keyed[0] / every[0]),
        at_most("the mIoU that this loses", 2, every[1] - keyed[1]),
        at_least(
            "`fast` on a 1080p JPEG folder with overlays, against the bare model", 0.75, share("folder"), "{:.0%}"
        ),
        at_least("the same on a 1080p video", 0.75, share("video"), "{:.0%}"),
        at_most("a cold `segment` of one picture", 1.5, cold_segment("default", "480×360")[0], "{:.2f} s"),
        at_most("CIConv's W forward at σ = 1", 2.81, ciconv_times(BATCH, "W", 1)[1][1], "{:.2f} ms"),
        at_least("the same at σ = 0.5, against its dense form", 11, dense / fused, "{:.0f}×"),
    ]
    return Table(["work", "target", "measured", "met"], rows)
