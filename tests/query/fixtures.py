import pytest

from monitor.demo.traffic import REGIMES, ScheduledChange, SimulatedVersion, SimulationConfig
from monitor.util.times import DAY
from tests.query.projects import COST, Project


@pytest.fixture(scope="session")
def degraded_project(tmp_path_factory):
    """Delayed labels, a shadow challenger, and a recall drop in one country in the last week."""
    simulation = SimulationConfig(
        seed=3,
        daily_volume=6_000,
        prevalence=0.05,
        labelling=REGIMES["review"],
        horizon=7 * DAY,
        delay_factor=0.3,
        segments={"country": ("US", "DE", "BR")},
        versions=(
            SimulatedVersion("v1"),
            SimulatedVersion("v2", recall=0.85, start=21 * DAY, shadow=True),
        ),
        changes=(ScheduledChange(28 * DAY, recall=-0.4, segment=("country", "DE")),),
    )
    return Project.from_simulation(
        tmp_path_factory.mktemp("degraded_project"), simulation, days=35, settings=COST
    )
