"""Logs the same five entries to stderr, in the format that is named, or serves a request that fails."""

import json
import logging
import sys

FORMATS = {
    "logging_default": logging.BASIC_FORMAT,
    "logging_spaces": "%(asctime)s %(levelname)s %(name)s %(message)s",
    "logging_dashes": "%(asctime)s - %(name)s - %(levelname)s - %(message)s",
    "logging_brackets": "[%(asctime)s] [%(levelname)-8s] %(name)s: %(message)s",
    "logging_level_first": "%(levelname)s %(asctime)s %(name)s %(message)s",
}


def read_price():
    return json.loads("twelve")


def find_account():
    try:
        return {}["account_id"]
    except KeyError as error:
        raise ValueError("no account\nfor this user") from error


def run_both():
    errors = []
    for task in (read_price, find_account):
        try:
            task()
        except ValueError as error:
            errors.append(error)
    raise ExceptionGroup("both failed", errors)


async def served(scope, receive, send):
    if scope["type"] == "http":
        read_price()


def served_by_wsgi(environ, start_response):
    read_price()


def with_logging(name):
    logging.basicConfig(level=logging.INFO, format=FORMATS.get(name, "%(message)s"))
    if name == "json_logger":
        from pythonjsonlogger.json import JsonFormatter

        logging.root.handlers[0].setFormatter(JsonFormatter("%(asctime)s %(levelname)s %(name)s %(message)s"))
    return logging.getLogger("shop.chat")


def with_loguru(name):
    from loguru import logger

    logger.remove()
    logger.add(sys.stderr, serialize=name == "loguru_json", colorize=name == "loguru_colours")
    return logger


def with_structlog(name):
    import structlog
    from structlog import dev, processors

    renderers = {
        "structlog_console": [dev.ConsoleRenderer(colors=True, exception_formatter=dev.plain_traceback)],
        "structlog_rich": [dev.ConsoleRenderer(colors=True)],
        "structlog_pairs": [processors.format_exc_info, processors.KeyValueRenderer()],
        "structlog_logfmt": [processors.format_exc_info, processors.LogfmtRenderer()],
        "structlog_json": [processors.format_exc_info, processors.JSONRenderer()],
        "structlog_frames": [processors.dict_tracebacks, processors.JSONRenderer()],
    }
    first = [processors.add_log_level, processors.TimeStamper(fmt="iso")]
    structlog.configure([*first, *renderers[name]], logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    return structlog.get_logger()


def main(name):
    log = {"loguru": with_loguru, "structlog": with_structlog}.get(name.partition("_")[0], with_logging)(name)
    log.info("turn began in chat-7f3a21")
    log.warning("payment of ORD-1042 timed out")
    for task in (read_price, find_account, run_both):
        try:
            task()
        except Exception:
            log.exception("turn failed in chat-7f3a21")


if __name__ == "__main__":
    main(sys.argv[1])
