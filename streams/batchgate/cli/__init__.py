"""The command line. Each public module here is one command, and defines it as `command`."""

import importlib
import pkgutil

import click

from batchgate.errors import BatchgateError


class _Commands(click.Group):
    """Imports only the command that is asked for, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BatchgateError as problem:
            failure = click.ClickException(str(problem))
            failure.exit_code = problem.exit_status
            raise failure from problem


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="batchgate")
def main() -> None:
    """Batches and schedules items between a Kafka topic and a slow or costly destination."""
