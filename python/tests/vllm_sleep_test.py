"""The plug-in's sleep and wake, inside the real vLLM on the CPU."""

import pytest
from peers import here
from vllm_support import TRAINED, only_name, tiny

# isort: split
from vllm_workers import Engine, send_weights

pytest_plugins = ["vllm_support", "vllm_workers"]
pytestmark = [pytest.mark.timeout(300), pytest.mark.usefixtures("_no_names")]


def test_a_sleeping_name_of_changed_files_is_removed_unwoken(spawn, client, tmp_path, expected):
    tiny(0).save_pretrained(tmp_path)
    Engine(spawn, tmp_path).peer.kill()
    name, states = only_name(client).name, []
    client.sleep(name)
    tiny(1).save_pretrained(tmp_path)
    with client.watch_name(name, lambda info: states.append(info.state)):
        assert Engine(spawn, tmp_path).digests() == expected[1]
    assert next(state for state in states if state != "asleep") in ("absent", "filling")


def test_the_weights_sleep_with_their_last_replica(spawn, client, checkpoints, expected):
    replicas = [Engine(spawn, checkpoints[0], **TRAINED) for _ in range(2)]
    replicas[0].sleep()
    assert only_name(client).state == "ready"
    assert replicas[1].digests() == expected[0]
    replicas[1].sleep()
    assert only_name(client).state == "asleep"
    replicas[0].wake()
    send_weights(tiny(1), replicas[0])
    replicas[1].wake()
    with pytest.raises(RuntimeError, match="not reloaded from files"):
        replicas[1].peer(lambda: here.worker.reload_weights())
    assert [one.digests() for one in replicas] == [expected[1]] * 2


def test_a_reload_reads_nothing_and_refuses_other_weights(spawn, checkpoints, expected):
    engine, other = Engine(spawn, checkpoints[0]), str(checkpoints[1])
    engine.sleep()
    engine.wake()
    engine.peer(lambda: here.worker.reload_weights())
    with pytest.raises(RuntimeError, match="are shared"):
        engine.peer(lambda: here.worker.reload_weights(iter(tiny(1).state_dict().items())))
    with pytest.raises(RuntimeError, match="not reloaded from files"):
        engine.peer(lambda: here.worker.reload_weights(weights_path=other))
    assert engine.digests() == expected[0]


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_reload_in_kernel_format_is_refused(spawn, checkpoints, expected, is_trained):
    def reload():
        parameters = here.worker.get_model().named_parameters()
        here.worker.reload_weights(((key, 2 * one) for key, one in parameters), None, False)

    engine = Engine(spawn, checkpoints[0], **(TRAINED if is_trained else {}))
    if is_trained:
        send_weights(tiny(1), engine)
    with pytest.raises(RuntimeError, match="are shared"):
        engine.peer(reload)
    assert engine.digests() == expected[is_trained]
