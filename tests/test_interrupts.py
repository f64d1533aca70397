from tests.helpers import run_python


def test_ctrl_c_inside_a_callback_of_the_collector_still_stops_the_command():
    script = """if True:
        import gc, signal, time
        from pll_jax.cli import command

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

        def interrupted_callback(*_):  # Where JAX's own callback stands.
            gc.callbacks.clear()
            signal.raise_signal(signal.SIGINT)

        with command.reporting([], interrupted="Interrupted."):
            gc.callbacks.append(interrupted_callback)
            gc.collect()
            for _ in range(2000):
                time.sleep(0.01)
    """
    assert run_python("-c", script, status=130)[1] == "error: Interrupted.\n"
