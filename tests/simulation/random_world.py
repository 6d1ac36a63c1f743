"""A random topology and a random workload. Each seed turns on its own few features, so that rare pairs meet."""

from functools import partial

from tests.simulation.scene import item

FEATURES = (
    *("classes", "heavy", "repeats", "versions", "order", "dependencies", "units", "expiry", "deadlines"),
    *("scopes", "garbage", "changes", "caps", "tiny_memory", "budgets", "holds", "segments", "redrives"),
    *("sizing", "padding", "floods"),
)
BUSY_SECONDS = 12


def choose_features(random):
    share = random.choice([0.1, 0.25, 0.25, 0.5, 0.8])
    features = [feature for feature in FEATURES if random.random() < share]
    return [*features, "gaps"] if random.random() < 0.1 else features


def random_tables(random, features):
    pick = random.choice
    tables = {
        "destination": {
            "idempotent": pick([True, False]),
            "atomic": pick([True, False, False]),
            "concurrency": pick([1, 2, 4, 16]),
            "timeout": pick(["1s", "3s"]),
            "account": pick(["shared", "tenant"]),
        },
        "batch": {"max_items": pick([1, 2, 5, 20]), "max_wait": pick(["0", "20ms", "500ms"]), "max_bytes": "2KB"},
        "heavy": {"timeout": "3s", "concurrency": pick([1, 3])},
        "retry": {"max_attempts": pick([1, 2, 5]), "max_backoff": "2s"},
        "schedule": {"policy": pick(["score", "score", "score", "fifo"])},
        "readiness": {
            "max_wait": pick(["2s", "15s"]),
            "on_order_failure": pick(["stop", "stop", "continue"]),
            "supersede": pick([True, False, False]),
        },
        "cost": {"per_call": 1.0, "per_weight": 0.5},
        "tenants": {"*": {}},
        "worker": pick([{}, {}, {"drain": "100ms"}]),
    }
    if "sizing" in features:
        tables["batch"]["min_items"] = 1
    if "classes" in features:
        tables["classes"] = {
            "critical": {"priority": 100},
            "bulk": {"priority": -1, "max_items": 3, "weight": 2, **pick([{}, {"timeout": "2s"}, {"concurrency": 2}])},
            "files": {"lane": "heavy"},
        }
    if "heavy" in features:
        tables["heavy"] |= {"min_weight": 8, "min_bytes": "1KB"}
        tables["batch"]["max_weight"] = pick([6, 10, 50])
    if "caps" in features:
        caps = {"max_backlog": pick([1, 3, 10]), "when_full": pick(["wait", "reject", "evict"])}
        tables["tenants"] = {"*": caps, "t1": {"weight": 3, "concurrency": 1}}
    if "tiny_memory" in features:
        tables["backpressure"] = {"memory": pick(["60KB", "150KB"]), "read_ahead": pick([10, 200])}
    if "budgets" in features:
        tables["budget"] = pick([{"requests": "20/s"}, {"items": "30/s"}, {"weight": "80/s", "requests": "50/s"}])
        tables["tenants"]["t0"] = {"budget": {"items": "15/s"}}
    return tables


class Workload:
    def __init__(self, world, random, features):
        self._world, self._random, self._features = world, random, features
        self.tenants = [f"t{number}" for number in range(random.choice([1, 1, 2, 4]))]
        self._count = random.choice([5, 15, 30, 60]) * (2 if "tiny_memory" in features else 1)
        self.unpublished = 0

    def plan(self):
        random, at = self._random, 0.0
        burstiness = random.choice([0.0, 0.7, 0.95])
        for number in range(self._count):
            if random.random() >= burstiness:
                at += random.expovariate(self._count * (1 - burstiness) / BUSY_SECONDS)
            tenant = random.choice(self.tenants)
            fields = self._shared_fields()
            if self._uses("units", 0.15):
                size = random.randint(1, 4)
                for member in range(size - (random.random() < 0.1)):
                    own = self._shared_fields() if random.random() < 0.05 else fields
                    members = {"unit": f"u{number}", "unit_size": size, **own}
                    for _ in range(2 if self._uses("repeats", 0.15) else 1):
                        self._plan(at + random.choice([0, 0, 0, 1]), tenant, f"u{number}.{member}", number, members)
            else:
                repeated = self._uses("repeats", 0.3) or self._uses("versions", 0.3)
                self._plan(
                    at, tenant, f"i{random.randrange(min(number, 6) + 1) if repeated else number}", number, fields
                )
        for number in range(random.randint(1, 3) if "floods" in self._features else 0):
            self._plan_flood(random.uniform(0, BUSY_SECONDS - 1), random.choice(self.tenants), f"f{number}.")

    def _plan_flood(self, at, tenant, prefix):
        """Plain items in bursts, which are held as runs, and then whatever may disturb one of them."""
        random, world, shared, ids = self._random, self._world, self._shared_fields(), []
        for delay in (0, 0.004, 0.03)[: random.randint(1, 3)]:
            for _ in range(random.choice([1, 3, 9]) if ids else random.randint(8, 14)):
                ids.append(f"{prefix}{len(ids)}")
                self._publish_at(at + delay, tenant, item(ids[-1], "a", **shared))
        at, id = at + random.choice([0.002, 0.02, 0.1, 1]), random.choice(ids)
        match random.choice(["none", "none", "repeats", "dependencies", "changes", "deadlines"]):
            case "repeats" if "repeats" in self._features:
                self._publish_at(at, tenant, item(id, random.choice("ab"), **shared))
            case "dependencies" if "dependencies" in self._features:
                self._publish_at(at, tenant, item(f"{prefix}after", depends_on=(id,)))
            case "changes" if "changes" in self._features:
                world.after(at, partial(world.operator.cancel, tenant, id))
            case "deadlines":
                self._publish_at(at, tenant, item(f"{prefix}urgent", priority=50, **shared))

    def _publish_at(self, at, tenant, record):
        self.unpublished += 1
        self._world.after(at, partial(self._publish, tenant, record))

    def _uses(self, feature, chance):
        return feature in self._features and self._random.random() < chance

    def _shared_fields(self):
        fields, pick = {}, self._random.choice
        if self._uses("classes", 0.5):
            fields["class_"] = pick(["critical", "bulk", "bulk", "files"])
        if self._uses("scopes", 0.5):
            fields["scope"] = pick("ab")
        if self._uses("garbage", 0.03):
            fields["class_"] = "unheard of"
        return fields

    def _plan(self, at, tenant, id, number, shared):
        random, world = self._random, self._world
        at = min(at, BUSY_SECONDS)
        fields, payload = dict(shared), random.choice("aab")
        if self._uses("heavy", 0.4):
            fields["weight"] = random.choice([0, 2, 3, 7, 9])
        if self._uses("heavy", 0.15):
            payload *= random.choice([600, 900, 1500])
        if self._uses("versions", 0.7):
            fields["version"] = random.randint(1, 3)
        if self._uses("order", 0.6):
            fields["order_key"] = random.choice("kkl")
        if self._uses("dependencies", 0.35):
            near = [max(0, number + random.choice([-4, -2, -1, -1, 0, 1, 3, 20])) for _ in range(random.randint(1, 2))]
            names = ("i{}", "i{}", "u{}.0") if "units" in self._features else ("i{}",)
            fields["depends_on"] = tuple(random.choice(names).format(other) for other in near)
        if self._uses("expiry", 0.3):
            fields["expires"] = (world.now + at + random.choice([-1, 0.02, 0.3, 2, 10])) * 1000
        if self._uses("deadlines", 0.4):
            fields["deadline"] = (world.now + at + random.choice([-1, 0.3, 2, 10])) * 1000
        if self._uses("deadlines", 0.3):
            fields["priority"] = random.choice([-5, 1, 50])
        if self._uses("segments", 0.1):
            fields["ref"] = "file"
        record = item(id, payload, **fields)
        broken = self._uses("garbage", 0.08)
        self._publish_at(at, tenant, b"{" if broken else record.without_payload() if record.ref else record)
        if self._uses("changes", 0.25):
            change = random.choice([world.operator.cancel, partial(world.operator.reprioritise, priority=70)])
            world.after(at + random.choice([0, 0.01, 0.3, 2]), partial(change, tenant, id))

    def _publish(self, tenant, record):
        self.unpublished -= 1
        self._world.publish(tenant, record)
        if self._random.random() < 0.2:
            self._world.broker.items[self._world.partition_of(tenant)].skip(self._random.randint(1, 3))
