from tests.support.cluster import digits_spec, eventually, stateful_spec


def reused(cluster, job_id):
    return any("Reusing the network" in line["text"] for line in cluster.items(job_id, "logs"))


def test_a_trainer_is_reused_only_by_its_own_sweep_and_where_it_suits(cluster):
    def layers(channels):
        conv = {"type": "conv1d", "channels": channels, "kernel": 64}
        return [{"type": "reshape", "shape": [1, 64]}, conv, {"type": "flatten"}]

    spec = digits_spec(network={"type": "sequential", "layers": layers(10)}, stop={"steps": 1})
    spec["data"] |= {"validation": {"fraction": 0.01}}
    document = {
        "spec": spec,
        "space": {"network.layers[1].channels": {"type": "choice", "values": [10, 11]}},
        "search": {"type": "grid"},
        "concurrency": 1,
    }
    url = cluster.call("POST", "/v1/sweeps", json=document).headers["location"]
    trials = [
        each["job"] for each in cluster.call("GET", url, params={"wait": 110}).json()["trials"]
    ]
    assert [cluster.job(each)["attempt"] for each in trials] == [1, 1]
    alike = cluster.submit(spec | {"network": cluster.job(trials[1])["spec"]["network"]})

    assert cluster.result(alike) == cluster.result(trials[1])
    assert not any(reused(cluster, each) for each in (*trials, alike))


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
    assert reused(cluster, winner)
    assert sweep["best"]["score"] == cluster.job(winner)["best"]["value"]
    assert not any("val_loss" in point for point in cluster.points(winner) if point["step"] == 37)
