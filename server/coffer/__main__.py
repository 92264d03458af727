"""The `coffer` program. The relays and the hooks start with every agent session, so they skip the CLI's imports."""

import sys


def main() -> None:
    match sys.argv[1:]:
        case ["mcp" | "lsp" as protocol] | ["lsp" as protocol, "--stdio"]:
            from coffer.ipc import relay

            sys.exit(relay.run_relay(protocol))
        case ["hook", "session-start" | "session-end" as event, *options] if options[:-1] == ["--agent"] or not options:
            from coffer.agents import hooks

            hooks.run_hook(event, options[-1] if options else None)
        case _:
            from coffer.cli.main import cli
            from coffer.ipc import network_environment

            network_environment.record_variables(is_command=True)
            try:
                cli(prog_name="coffer")
            finally:
                network_environment.record_variables()  # The command may have created the home.


if __name__ == "__main__":
    main()
