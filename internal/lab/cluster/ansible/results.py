"""Writes a line of JSON for each task's result that has a message. Ansible does not print those that failed_when hides."""
import json
import os

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "results"

    def write(self, result, **_):
        task, outcome = result._task, result._result
        module = task.action.split(".")[-1]
        message = "\n".join(str(outcome[key])[-2000:] for key in ("msg", "stderr") if outcome.get(key))
        if message and module not in ("debug", "assert", "fail"):
            line = {"place": task.get_path(), "host": task.delegate_to or result._host.name, "module": module, "message": message}
            with open(os.environ["K3REPRO_RESULTS"], "a") as results:
                print(json.dumps(line), file=results)

    v2_runner_on_ok = v2_runner_on_failed = v2_runner_item_on_ok = v2_runner_item_on_failed = write
