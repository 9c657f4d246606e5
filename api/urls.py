from django.urls import include, path
from rest_framework.routers import SimpleRouter

from api import clouds, health, hosts, notifications, offers, sandbox, store
from api.accounts import credentials, people
from api.billing import bills, budgets, costs, outside, owned, savings, statements
from api.jobs import clusters, experiments, files, metrics, policies, quotes, runs, services, sweeps
from api.schema_view import SchemaView
from jobs.clusters import actions

router = SimpleRouter()
router.register("runs", runs.RunViewSet, "api-run")
router.register("services", services.ServiceViewSet, "api-service")
router.register("notifications", notifications.Notifications, "api-notification")
router.register("tokens", credentials.Tokens, "api-token")
router.register("secrets", credentials.Secrets, "api-secret")
router.register("teams", people.Teams, "api-team")
router.register("users", people.Users, "api-user")
router.register("invitations", people.Invitations, "api-invitation")
router.register("audit", people.AuditTrail, "api-audit")

version_1 = [
    *router.urls,
    path("quotes/", quotes.create_quote),
    path("pipelines/quotes/", clusters.quote_pipeline),
    path("pipelines/", clusters.submit_pipeline),
    path("sweeps/quotes/", sweeps.quote_sweep),
    path("sweeps/", sweeps.submit_sweep),
    path("policies/", policies.policies),
    path("uploads/", runs.create_upload),
    path("uploads/limits/", files.upload_limits),
    path("runs/<str:name>/continue/", sweeps.continue_run),
    path("runs/<str:name>/task/", files.run_task),
    path("runs/<str:name>/metrics/", metrics.run_metrics),
    path("runs/<str:name>/results/", files.run_results),
    path("runs/<str:name>/logs/search/", files.search_log),
    path("runs/<str:name>/ssh/<int:rank>/", clusters.ssh),
    path("runs/<str:name>/bill/", costs.run_bill),
    path("runs/<str:name>/labels/", costs.relabel_run),
    path("experiments/", experiments.experiment_list),
    path("experiments/<path:name>/progress/", experiments.experiment_progress),
    path("experiments/<path:name>/retry/", sweeps.retry_failed),
    path("experiments/<path:name>/cancel/", experiments.cancel),
    path("experiments/<path:name>/", experiments.experiment),
    path("clusters/", clusters.launch),
    path("clusters/<str:name>/jobs/", clusters.commands),
    path("clusters/<str:name>/jobs/cancel/", clusters.cancel_commands),
    path("clusters/<str:name>/stop/", clusters.switch, {"action": actions.stop}),
    path("clusters/<str:name>/start/", clusters.switch, {"action": actions.start}),
    path("clusters/<str:name>/down/", clusters.switch, {"action": actions.down}),
    path("clusters/<str:name>/autostop/", clusters.autostop),
    path("offers/", offers.list_offers),
    path("offers/<int:pk>/history/", offers.offer_history),
    path("clouds/", clouds.accounts),
    path("clouds/<slug:name>/settings/", clouds.change_settings),
    path("clouds/<slug:name>/teams/", clouds.account_teams),
    path("clouds/<slug:name>/checks/", clouds.start_check),
    path("hosts/", hosts.list_or_add),
    path("hosts/drain/", hosts.drain),
    path("hosts/undrain/", hosts.undrain),
    path("hosts/trust/", hosts.trust),
    path("hosts/remove/", hosts.remove),
    path("cloud-checks/<int:pk>/", clouds.read_check),
    path("cloud-checks/<int:pk>/launch/", clouds.launch_check),
    path("cloud-checks/<int:pk>/report/", clouds.check_report),
    path("cloud-policies/<slug:cloud>/", clouds.policy),
    path("costs/", costs.costs),
    path("owned/", owned.usage),
    path("savings/", savings.savings),
    path("statement/", statements.statement),
    path("statement/close/", statements.close),
    path("statement/reopen/", statements.reopen),
    path("statement/mail/", statements.mailing),
    path("outside/", outside.outside),
    path("rules/", outside.rule_list),
    path("rules/<int:pk>/move/", outside.move_rule),
    path("rules/<int:pk>/remove/", outside.remove_rule),
    path("budgets/", budgets.budget_list),
    path("bills/", bills.bill_list),
    path("bills/<int:pk>/", bills.bill_detail),
    path("bills/<int:pk>/terms/<str:term>/", bills.term_lines),
    path("bills/<int:pk>/lines/", bills.bill_lines),
    path("bills/<int:pk>/restore/", bills.restore),
    path("bills/past/", bills.past_bills),
    path("bills/imports/", bills.import_list),
    path("bills/imports/<int:pk>/", bills.import_detail),
    path("bills/invoices/", bills.enter_invoice),
    path("bills/exports/", bills.export_list),
    path("bills/totals/", bills.totals),
    path("bills/flags/", bills.flags),
    path("sandbox/market/", sandbox.market),
    path("sandbox/reclaims/", sandbox.reclaim),
    path("sandbox/faults/", sandbox.fault),
    path("sandbox/quotas/", sandbox.quota),
    path("sandbox/nodes/", sandbox.nodes),
    path("sandbox/demo/", sandbox.fill_demo),
    path("sandbox/bills/", bills.issue_sandbox_bills),
    path("me/", people.me),
    path("sign-in-links/", credentials.create_sign_in_link),
    path("status/", health.server_status),
    path("schema/", SchemaView.as_view()),
]

urlpatterns = [
    path("api/v1/", include(version_1)),
    path("store/<path:key>", store.stored_object),
    path("healthz", health.healthz),
    path("metrics", health.metrics),
]
