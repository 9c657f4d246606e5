import sys
from argparse import ArgumentParser, Namespace

from skyfare import connection
from skyfare.cli import output


def open_browser(parser: ArgumentParser) -> None:
    parser.set_defaults(act=_open)


def _open(asked: Namespace) -> None:
    link = connection.post("sign-in-links/")
    output.show(link, f"This link signs you in, once: {link['url']}")
    if not output.as_json and sys.stdout.isatty():
        import webbrowser

        webbrowser.open(link["url"])


def tokens(parser: ArgumentParser) -> None:
    create = parser.add_subparsers(required=True, dest="command").add_parser("create", help="make a token for yourself")
    create.add_argument("name")
    create.add_argument("--days", type=int, default=365, help="until it expires")
    create.set_defaults(act=_create_token)


def _create_token(asked: Namespace) -> None:
    made = connection.post("tokens/", {"name": asked.name, "days": asked.days})
    output.show(made, made["token"])
