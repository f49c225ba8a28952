from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from edgepest.cli import login_options, options, serve
from edgepest.cli.terminal import note


def hub(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The hub's settings, in TOML.")] = None,
    broker: Annotated[str | None, typer.Option(metavar="URL", help="Like mqtts://user@host.")] = None,
    password_file: login_options.PasswordFile = None,
    password_env: login_options.PasswordEnv = None,
    ca_file: login_options.CaFile = None,
    store: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where readings go. [default: edgepest-hub]")
    ] = None,
    merge: Annotated[
        list[Path] | None, typer.Option(metavar="STORE", help="Add this box's store, and exit; may repeat.")
    ] = None,
    retire: Annotated[
        list[str] | None, typer.Option(metavar="BOX", help="Stop expecting this box, and exit; may repeat.")
    ] = None,
    host: options.Host = None,
    port: options.Port = None,
    threshold: options.Threshold = None,
    model: options.UploadModels = None,
    seconds: options.Seconds = None,
) -> None:
    """Gather many boxes' readings into one store and page."""
    from edgepest.core.settings import read_toml
    from edgepest.fleet.config import HubConfig, MqttConfig
    from edgepest.fleet.merge import merge as merge_into
    from edgepest.fleet.merge import retire as retire_from
    from edgepest.runtime.store.reader import database_in
    from edgepest.runtime.store.writer import Store
    from edgepest.workflows.hub import run_hub
    from edgepest.workflows.referred import beside

    settings = read_toml(config, HubConfig) if config else HubConfig()
    typed: dict[str, Any] = {
        "store": store and str(store.absolute()),
        "page": serve.page_settings(settings.page, host, port),
        "threshold": options.threshold(threshold),
        "mqtt": broker
        and (settings.mqtt or MqttConfig.model_construct(url="")).model_copy(update={"url": broker}),
    }
    settings = settings.model_copy(update={key: value for key, value in typed.items() if value})
    if settings.mqtt:
        login = login_options.to_login_settings(password_file, password_env, ca_file)
        settings = settings.model_copy(update={"mqtt": settings.mqtt.model_copy(update=login)})
    if not (merge or retire):
        with serve.until_stopped(seconds) as going_on:
            run_hub(settings, config, serve.graders_for(model), going_on)
        return
    carried = [database_in(one) for one in merge or ()]
    with closing(Store(beside(config, settings.store), settings.quota_mb)) as into:
        for one in carried:
            count, new = merge_into(one, into)
            note(f"{one} has {count} readings, of which {new} were new.")
        for box in retire or ():
            retire_from(box, into)
            note(f"{box} is retired. Its readings stay.")
