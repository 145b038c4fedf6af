from tests.support.cluster import eventually, stateful_spec


def test_a_sweeps_winner_is_a_plain_job_though_it_paused_and_was_killed(cluster, undisturbed):
    spec = stateful_spec()
    # Validating on the same rows leaves the training rows as they were.
    spec["data"] = spec["data"] | {"validation": {"dataset": "digits", "every_steps": 250}}
    rates = [1e-7, spec["optimizer"]["lr"]]
    document = {
        "spec": spec,
        "space": {"optimizer.lr": {"type": "choice", "values": rates}},
        "search": {"type": "grid"},
        # No validation is due there.
        "halving": {"min_steps": 37, "factor": 2},
    }
    url = cluster.call("POST", "/v1/sweeps", json=document).headers["location"]
    eventually(lambda: (cluster.call("GET", url).json()["best"] or {}).get("round"))
    winner = cluster.call("GET", url).json()["best"]["job"]
    cluster.wait(winner, lambda job: job["step"] > 37)
    (trainer,) = cluster.workers[0].trainers()
    trainer.kill()

    sweep = cluster.call("GET", url, params={"wait": 110}).json()
    assert (sweep["state"], sweep["steps_used"]) == ("succeeded", 1037)
    assert cluster.result(winner) == undisturbed
    assert any("Reusing the network" in line["text"] for line in cluster.items(winner, "logs"))
    assert sweep["best"]["score"] == cluster.job(winner)["best"]["value"]
    assert not any("val_loss" in point for point in cluster.points(winner) if point["step"] == 37)
