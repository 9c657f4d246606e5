from billing.models.bills import Bill, Bucket, Charge, Export, Import, Restatement, RunLine, Subject
from billing.models.budgets import Alert, Budget
from billing.models.costs import USD, CostRecord, CostStatus, DailyAccrual
from billing.models.outside import OutsideDay, OutsideLine, OutsideResource, OwnerRule, StaleBill
from billing.models.rollup import DailyOwnedUse, DailySpend, RunCeiling, StaleDay
from billing.models.rules import BillingSettings, ExchangeRate, SpreadRule
from billing.models.statements import ClosedMonth, Entry, Share, StatementMail
