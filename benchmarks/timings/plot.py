"""The bundled models' night mIoU against their time."""

from matplotlib.figure import Figure

from timings.frames import LRASPP, NIGHT_SETS, REFINENET, baseline_time, loaded, model_time, models


def draw_plot(path):
    """The scores are those on the models' cards. The baselines have no weights here, and so only a time."""
    figure = Figure((7.5, 4.2), dpi=110, layout="constrained")
    axes, times = figure.subplots(), {name: model_time(name, "480×360") for name in models()}
    scores = {name: {key.split()[0]: value for key, value in loaded(name).card.scores.items()} for name in times}
    scored = [name for name in times if scores[name].keys() >= set(NIGHT_SETS)]
    for data, marker in zip(NIGHT_SETS, "os", strict=True):
        axes.plot([times[name] for name in scored], [scores[name][data] for name in scored], marker, label=data)
    for name in scored:
        own = [scores[name][data] for data in NIGHT_SETS]
        axes.vlines(times[name], min(own), max(own), "0.75", zorder=0)
        axes.annotate(name, (times[name], max(own)), (0, 7), textcoords="offset points", ha="center")
    for name in (LRASPP, REFINENET):
        time = baseline_time(name, "480×360")
        axes.axvline(time, color="0.6", linestyle=":", zorder=0)
        axes.annotate(
            name, (time, 0.02), (-12, 0), ("data", "axes fraction"), "offset points", rotation=90, color="0.35"
        )
    axes.set(xscale="log", xlabel="milliseconds for a 480×360 frame", ylabel="night mIoU (model-labelled)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.1, 0.2)
    axes.legend(loc="upper left")
    figure.savefig(path)
