# What the scripts that run Compose share. They set PROJECT and COMPOSE_PATH first, and remove $scratch when they end.

scratch=$(mktemp -d)

if docker compose version &>/dev/null; then COMPOSE=(docker compose); else COMPOSE=(docker-compose); fi
compose() { "${COMPOSE[@]}" -p "$PROJECT" -f "$COMPOSE_PATH" "$@"; }
say() { printf '[%3ss] %s\n' "$SECONDS" "$*"; }
fail() { say "FAILED: $*" >&2; exit 1; }

# until_true DESCRIPTION COMMAND...
until_true() {
    local deadline=$((SECONDS + 60))
    until "${@:2}" &>/dev/null; do
        ((SECONDS < deadline)) || fail "gave up waiting for $1"
        sleep 0.2
    done
}
