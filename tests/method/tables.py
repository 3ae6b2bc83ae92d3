import numpy as np
import pandas as pd


def staff(n_rows, seed=0, missing=0.0):
    """Pay follows age and grade, and the site follows the grade."""
    random = np.random.default_rng(seed)
    age, grade = random.integers(20, 65, n_rows), random.integers(3, size=n_rows)
    frame = pd.DataFrame(
        {
            "age": age,
            "pay": (20 + age / 2 + 15 * grade + random.normal(0, 1, n_rows)).round(3),
            "grade": np.array(["junior", "senior", "chief"])[grade],
            "site": np.array(["Ely", "Rye", "Wye"])[grade],
            "shoe": random.uniform(36, 46, n_rows).round(3),
        }
    )
    return frame.mask(random.random(frame.shape) < missing)


def with_ids(frame, prefix="e"):
    return frame.assign(staff_id=[f"{prefix}{row}" for row in range(len(frame))])
