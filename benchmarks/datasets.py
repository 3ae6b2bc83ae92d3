"""The public tables as pandas frames, read without any of our own code. Tests use them too."""

import pandas as pd

ADULT_COLUMNS = """age workclass fnlwgt education education_num marital_status occupation
relationship race sex capital_gain capital_loss hours_per_week native_country income"""
CENSUS_COLUMNS = """age class_of_worker industry_code occupation_code education wage_per_hour
enrolled_in_education marital_status major_industry major_occupation race hispanic_origin sex
union_member unemployment_reason employment_status capital_gains capital_losses dividends
tax_filer_status previous_region previous_state household_detail household_summary instance_weight
migration_msa migration_region migration_within_region same_house_last_year previous_sunbelt
employer_size parents_present father_birth_country mother_birth_country birth_country citizenship
self_employed veterans_questionnaire veterans_benefits weeks_worked year income"""
CENSUS_NUMBERS = """age wage_per_hour capital_gains capital_losses dividends employer_size
weeks_worked instance_weight"""
_FORMAT = {"skipinitialspace": True, "na_values": "?", "keep_default_na": False}


def adult(data_dir, part="data"):
    """14 inputs and `income`; `part` is "data" or "test"."""
    path = data_dir / "uci" / f"adult.{part}.gz"
    frame = pd.read_csv(path, names=ADULT_COLUMNS.split(), skiprows=int(part == "test"), **_FORMAT)
    return frame.assign(income=frame["income"].str.rstrip("."))


def census(data_dir, part="data"):
    """40 inputs and `income`; `part` is "data" or "test"."""
    names = CENSUS_COLUMNS.split()
    dtypes = {name: "category" for name in names if name not in CENSUS_NUMBERS.split()}
    path = data_dir / "uci" / f"census-income.{part}.gz"
    return pd.read_csv(path, names=names, dtype=dtypes, **_FORMAT).drop(columns="instance_weight")
