"""A user's way through the dashboard, with real training behind it."""

from playwright.sync_api import expect

from tests.support.browser import MARKUP, Tab, chromium


def test_submit_watch_cancel_and_compare(cluster):
    with chromium() as browser, Tab(browser, cluster) as tab:
        page = tab.open("")
        editor = page.get_by_label("Job spec")

        def submit(*changes):
            page.get_by_role("link", name="New job").click()
            page.get_by_label("Start from").select_option("digits-mlp")
            expect(page.get_by_text("9,610 parameters")).to_be_visible()
            spec = cluster.call("GET", "/static/examples/digits-mlp.yaml").text
            expect(editor).to_have_value(spec)
            for old, new in changes:
                spec = spec.replace(old, new)
            editor.fill(spec)
            tab.press("Submit job")
            page.wait_for_url("**/#/jobs/*")
            return page.url.rpartition("/")[2]

        short = submit(("digits-mlp", "short"), ("epochs: 40", "epochs: 2"), ("0.003", "0.01"))
        long = submit(("digits-mlp", MARKUP), ("epochs: 40", "epochs: 100000"))

        seen = tab.traces("Loss")[0]["x"][-1]
        tab.traces("Loss", f"traces[0].x.at(-1) > {seen}")
        tab.traces("Validation accuracy")
        expect(page.locator("h1 bdi")).to_have_text(MARKUP)

        tab.press("Cancel")
        tab.press("Cancel job")
        expect(page.locator("h1 .badge")).to_have_text("cancelled")
        job = cluster.job(long)
        assert job["state"] == "cancelled"
        tab.traces("Loss", f"traces[0].x.at(-1) === {job['step']}")

        cluster.succeed(short)
        page.get_by_role("link", name="Jobs", exact=True).click()
        for job_id in (short, long):
            page.get_by_role("row").filter(has_text=job_id).get_by_role("checkbox").check()
        tab.press("Compare 2")

        expect(tab.chart("Differences").locator("tbody td")).to_have_text(
            ["optimizer.lr", "0.01", "0.003", "stop.epochs", "2", "100000"]
        )
        expect(tab.chart("Loss").locator(".legend span")).to_have_text(["short", MARKUP])
        drawn = tab.traces("Loss")[0]
        assert list(zip(drawn["x"], drawn["y"], strict=True)) == cluster.losses(short)
        assert page.locator("main img").count() == 0
