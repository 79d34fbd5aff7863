"""The plots of a run, as a page embeds them."""

import base64

from socklab.analysis.summary import Summary


def draw_images(summary: Summary) -> list[tuple[str, str]]:
    """The description and the data URI of each plot."""
    from socklab.report import plots  # matplotlib is slow to load, and Markdown does without it
    from socklab.report.plots.encoding import page_image

    images = []
    for _, figure in plots.figures(summary, every=True, without=["ratios"]):  # the page draws those
        data = base64.b64encode(page_image(figure)).decode()
        images.append((figure.axes[0].get_title("left"), f"data:image/svg+xml;base64,{data}"))
    return images
