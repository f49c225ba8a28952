"""A hub from its config."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from edgepest.core.errors import BadInput
from edgepest.fleet.config import HubConfig, PageConfig
from edgepest.fleet.hub import Hub
from edgepest.fleet.messages import ROOT
from edgepest.runtime.box import systemd
from edgepest.runtime.grader import Grader
from edgepest.runtime.store.writer import Store
from edgepest.web.site import Site
from edgepest.workflows import referred, services


def run_hub(
    config: HubConfig,
    file: Path | None,
    graders: Mapping[str, Callable[[], Grader]],
    going_on: Callable[[], bool],
) -> None:
    if not config.mqtt:
        raise BadInput("The hub needs a broker. Give --broker URL, or [mqtt] in --config FILE.")
    broker = referred.broker_from(file, config.mqtt)
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(referred.beside(file, config.store), config.quota_mb)))
        hub = Hub(store, broker)
        site = Site(
            store.folder, config.threshold, graders, alert_thresholds=[r.at_least for r in config.alert]
        )
        stack.enter_context(services.page(site, config.page or PageConfig()))
        hub.link.start()
        stack.callback(hub.link.close)
        if config.alert:
            stack.enter_context(
                services.alerting(config, file, store.folder, hub.link, f"{ROOT}/alert", is_hub=True)
            )
        systemd.notify("READY=1")
        while going_on():
            hub.turn()
            systemd.notify("WATCHDOG=1")
