"""How long the page of a job with a million steps takes to draw.

Run from the repository's root: python -m benchmarks.dashboard [SCREENSHOT]
"""

import statistics
import sys
from tempfile import TemporaryDirectory

import numpy as np

from tests.support.browser import Tab, chromium
from tests.support.cluster import Cluster
from tests.support.staging import falling_curve, feed, stage

STEPS, SPIKE, NAN = 1_000_000, 345_678, 765_432
LOADS = 7
# Milliseconds from the start of navigation to the frame after each chart's curve was drawn.
STOPWATCH = """
window.drawn = [];
let seen = 0;
new MutationObserver(() => {
  for (; seen < document.querySelectorAll(".plot:has(.trace)").length; seen++) {
    requestAnimationFrame(() => drawn.push(performance.now()));
  }
}).observe(document, { childList: true, subtree: true });
"""


def long_job(cluster):
    lease = stage(cluster, stop={"steps": STEPS}, clip={"type": "global_norm", "max_norm": 1})
    step = np.arange(1, STEPS + 1)
    loss, norm = falling_curve(STEPS), 2 * falling_curve(STEPS, seed=1)
    loss[SPIKE - 1] = norm[SPIKE - 1] = 50
    loss[NAN - 1] = norm[NAN - 1] = np.nan
    validated = step % 5000 == 0
    feed(
        lease,
        loss=loss,
        grad_norm=norm,
        clipped=(norm > 1).astype(float),
        skipped=np.isnan(norm).astype(float),
        lr=0.05 * (1 + np.cos(np.pi * step / STEPS)),
        val_loss=np.where(validated, loss, None),
        val_accuracy=np.where(validated, 1 - loss / 4, None),
    )
    lease.succeed()
    return lease.job_id


def time_load(tab, job_id):
    tab.page.goto("about:blank")
    tab.open(f"#/jobs/{job_id}")
    return tab.page.wait_for_function("() => drawn.length === 5 && drawn", polling=200).json_value()


def main():
    with TemporaryDirectory() as folder, Cluster(folder, lease_seconds=3600) as cluster:
        job_id = long_job(cluster)
        times = {"empty cache": [], "second visit": []}
        with chromium() as browser:
            for _ in range(LOADS):
                with Tab(browser, cluster) as tab:
                    tab.page.add_init_script(STOPWATCH)
                    for loads in times.values():
                        loads.append(time_load(tab, job_id))
                    curve, _, marks = tab.traces("Loss")
                    assert curve["y"][curve["x"].index(SPIKE)] == 50
                    assert marks["x"] == [NAN]
                    if sys.argv[1:]:
                        tab.page.screenshot(path=sys.argv[1], full_page=True)
    for cache, loads in times.items():
        for what, index in (("loss chart", 0), ("all five charts", -1)):
            seconds = [load[index] / 1000 for load in loads]
            median = statistics.median(seconds)
            print(f"{cache}, {what}: median {median:.2f} s, slowest {max(seconds):.2f} s")


if __name__ == "__main__":
    main()
