"""Invented tables whose rows are not independent. Each gives its rows, and rows from later use."""

import numpy as np
import pandas as pd
from scipy.special import expit


def _households(random, n_households, first=0, rows_each=4):
    """Each household's visits, and its hidden level, which its columns explain only in part."""
    own = pd.DataFrame(
        {
            "household_id": first + np.arange(n_households),
            "income": random.lognormal(10.5, 0.5, n_households).round(),
            "age": random.integers(20, 80, n_households),
            "persons": random.integers(1, 6, n_households),
            "region": random.choice(["north", "east", "south", "west"], n_households),
        }
    )
    level = 1.6 * (np.log(own["income"]) - 10.5) - 0.04 * (own["age"] - 50)
    own["level"] = level + 0.6 * (own["region"] == "south") + 0.5 * (own["persons"] > 2) - 0.8
    rows = own.loc[own.index.repeat(1 + random.poisson(rows_each - 1, n_households))]
    rows = rows.assign(
        basket=random.gamma(3, 10, len(rows)).round(2),
        channel=random.choice(["web", "shop"], len(rows)),
    )
    return rows.sample(frac=1, random_state=random)


def household_labels(random):
    def draw(n, first):
        rows = _households(random, n, first)
        return rows.assign(y=random.random(n)[rows.index] < expit(rows.pop("level")))

    return draw(600, 0), draw(3000, 600)


def household_amounts(random, n_households=600, rows_each=4):
    def draw(n, first):
        rows = _households(random, n, first, rows_each)
        own = 10 * rows.pop("level") + random.normal(0, 8, n)[rows.index]
        return rows.assign(y=100 + own + 0.2 * rows["basket"] + random.normal(0, 3, len(rows)))

    return draw(n_households, 0), draw(5 * n_households, n_households)


def few_households(random):
    return household_amounts(random, 80, 30)


def doubled(random):
    rows, new = household_amounts(random, rows_each=1)
    return pd.concat([rows, rows]).drop(columns="household_id"), new


def _bookings(random, level, n_days=450, per_day=6):
    """Bookings in date order, of which the last 90 days come later."""
    days = np.repeat(np.arange(n_days), per_day)
    rows = pd.DataFrame(
        {
            "date": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"),
            "room": random.choice(["single", "double", "suite"], len(days), p=[0.4, 0.45, 0.15]),
            "lead_days": random.exponential(30, len(days)).round(),
            "nights": random.integers(1, 8, len(days)),
        }
    )
    room = rows["room"].map({"single": 0, "double": 25, "suite": 70})
    price = 100 + room + 25 * np.exp(-rows["lead_days"] / 20) - 2 * rows["nights"]
    rows["y"] = price + level(days) + random.normal(0, 10, len(days))
    return rows[days < n_days - 90], rows[days >= n_days - 90]


def trend(random):
    return _bookings(random, lambda days: 0.25 * days)


def wandering(random):
    return _bookings(random, lambda days: random.normal(0, 1.5, days[-1] + 1).cumsum()[days])


def steady(random):
    return _bookings(random, lambda days: random.normal(0, 8, days[-1] + 1)[days])


def seasons(random):
    phase = random.uniform(0, 2 * np.pi)
    return _bookings(
        random, lambda days: 0.1 * days + 25 * np.sin(days / 365 * 2 * np.pi + phase), 1200, 2
    )


def trend_labels(random):
    return tuple(
        rows.assign(y=rows["y"] > 185)
        for rows in _bookings(random, lambda days: 0.2 * days + random.normal(0, 20, len(days)))
    )


TABLES = {
    "Households, a label each": household_labels,
    "Households, an amount": household_amounts,
    "80 households of 30 rows": few_households,
    "Every row twice": doubled,
    "Prices with a trend": trend,
    "Prices that wander": wandering,
    "Prices with daily shocks": steady,
    "Prices with seasons": seasons,
    "Labels with a trend": trend_labels,
}
