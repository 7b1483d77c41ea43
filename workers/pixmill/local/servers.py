"""How each server of the local stack is started, and how to tell that it answers."""

import json
import os
import urllib.error
import urllib.request
from functools import partial
from pathlib import Path

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from pixmill.local import recovery
from pixmill.local.home import SERVICES, Home, Stack
from pixmill.local.programs import find_grafana, find_program, grafana_plugins, program
from pixmill.runtime.supervisor import Command
from pixmill.settings import Settings

EVENTS_ARN = "arn:minio:sqs::PIXMILL:redis"
MONITORING = Path(__file__).with_name("monitoring")


def available_services() -> list[str]:
    """Prometheus is optional, and Grafana has nothing to show without it."""
    has_prometheus = bool(find_program("prometheus"))
    optional = {"prometheus": has_prometheus, "grafana": has_prometheus and bool(find_grafana())}
    return [service for service in SERVICES if optional.get(service, True)]


def _command(home: Home, name: str, arguments: list[object], **variables: str) -> Command:
    theirs = ("MINIO_", "GF_")
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(theirs)}
    return Command(
        arguments=list(map(str, arguments)),
        variables=inherited | variables,
        log_file=home.log(name),
        before_restart=partial(recovery.recover, home, name) if name in recovery.SIGNS else None,
    )


def redis_command(home: Home, stack: Stack) -> Command:
    # In a file, because any user can read a command line.
    config = home.run / "redis.conf"
    lines = [
        "bind 127.0.0.1",
        f"port {stack.ports['redis']}",
        f"requirepass {stack.redis_password}",
        f"dir {json.dumps(str(home.data('redis')), ensure_ascii=False)}",
        "appendonly yes",
        'save ""',
        "maxmemory-policy noeviction",
        # A title would overwrite the environment, by which `down` finds the process.
        "set-proc-title no",
    ]
    config.write_text("\n".join(lines) + "\n")
    return _command(home, "redis", [program("redis-server"), config])


def minio_command(home: Home, stack: Stack) -> Command:
    options = ["--quiet", "--address", stack.address("minio"), "--certs-dir", home.run / "certs"]
    return _command(
        home,
        "minio",
        [program("minio"), "server", *options, home.data("minio")],
        MINIO_ROOT_USER=stack.access_key,
        MINIO_ROOT_PASSWORD=stack.secret_key,
        MINIO_BROWSER="off",
        MINIO_UPDATE="off",
        MINIO_API_CORS_ALLOW_ORIGIN=f"http://{stack.address('minio')}",
        # The event is in Redis before the upload is answered. If Redis is down it is lost, and
        # the listing that follows Redis's return finds the image.
        MINIO_API_SYNC_EVENTS="on",
        MINIO_NOTIFY_REDIS_ENABLE_PIXMILL="on",
        MINIO_NOTIFY_REDIS_ADDRESS_PIXMILL=stack.address("redis"),
        MINIO_NOTIFY_REDIS_PASSWORD_PIXMILL=stack.redis_password,
        MINIO_NOTIFY_REDIS_KEY_PIXMILL=Settings.model_fields["events_key"].default,
        MINIO_NOTIFY_REDIS_FORMAT_PIXMILL="access",
    )


def prometheus_command(home: Home, stack: Stack) -> Command:
    template = Path(__file__).with_name("prometheus.yml").read_text()
    config = home.run / "prometheus.yml"
    template = template.replace("127.0.0.1:9464", stack.address("dispatcher"))
    config.write_text(template.replace("monitoring/rules.yml", "rules.yml"))
    config.with_name("rules.yml").write_text((MONITORING / "rules.yml").read_text())
    options = [
        f"--config.file={config}",
        f"--storage.tsdb.path={home.data('prometheus')}",
        f"--web.listen-address={stack.address('prometheus')}",
        # Matches no origin. By default the scripts of any web site may read its replies.
        "--web.cors.origin=none",
    ]
    return _command(home, "prometheus", [program("prometheus"), *options])


def grafana_command(home: Home, stack: Stack) -> Command:
    """It has no accounts: access is anonymous and read-only."""
    found = find_grafana()
    assert found
    executable, files = found
    provisioning, data = MONITORING / "grafana", home.data("grafana")
    return _command(
        home,
        "grafana",
        [executable, "server", f"--homepath={files}"],
        PROMETHEUS_URL=f"http://{stack.address('prometheus')}",
        GF_SERVER_HTTP_ADDR="127.0.0.1",
        GF_SERVER_HTTP_PORT=str(stack.ports["grafana"]),
        GF_PATHS_DATA=str(data),
        GF_PATHS_LOGS=str(data / "logs"),
        GF_PATHS_PLUGINS=str(data / "plugins"),
        GF_PATHS_BUNDLED_PLUGINS=str(grafana_plugins(files)),
        GF_PATHS_PROVISIONING=str(provisioning),
        GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH=str(provisioning / "dashboards/pixmill.json"),
        GF_AUTH_ANONYMOUS_ENABLED="true",
        GF_AUTH_DISABLE_LOGIN_FORM="true",
        GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION="true",
        **dict(line.split("=") for line in (MONITORING / "grafana.env").read_text().split()),
    )


def redis_answers(stack: Stack) -> bool:
    url = stack.variables()["PIXMILL_REDIS_URL"]
    try:
        with Redis.from_url(url, socket_timeout=1, retry=Retry(NoBackoff(), 0)) as redis:
            return bool(redis.ping())
    except RedisError:
        return False


def answers(address: str, path: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"http://{address}{path}", timeout=1).close()
    except urllib.error.HTTPError as error:
        error.close()
        return False
    except OSError:
        return False
    return True


def minio_answers(stack: Stack) -> bool:
    return answers(stack.address("minio"), "/minio/health/cluster")
