from django.contrib.auth.views import LogoutView
from django.urls import path, re_path
from django.views.generic import TemplateView

from skyfare.clouds import CLOUDS
from web import (
    bills,
    charts,
    cloud_checks,
    cloud_hosts,
    cloud_settings,
    cloud_teams,
    clouds,
    home,
    notifications,
    prices,
    services,
    statements,
)
from web.accounts import account, sign_in, teams
from web.experiments import actions as experiment_actions
from web.experiments import views as experiments
from web.outside import views as outside
from web.runs import cancelling, detail, download, listing, log, metrics
from web.spend.owned import owned_machines
from web.spend.savings import savings
from web.spend.views import spend
from web.submit import views as submit

urlpatterns = [
    path("", home.home, name="home"),
    path("runs/", listing.run_list, name="runs"),
    path("runs/cancel/", cancelling.cancel_several, name="cancel-runs"),
    path("runs/new/", submit.new_run, name="submit"),
    path("runs/new/preview/", submit.preview, name="submit-preview"),
    path("runs/new/folder/", submit.folder, name="submit-folder"),
    path("runs/<str:name>/", detail.run_detail, name="run"),
    path("runs/<str:name>/cancel/", detail.cancel, name="run-cancel"),
    path("runs/<str:name>/retry/", detail.retry, name="run-retry"),
    path("runs/<str:name>/metrics/", metrics.refreshed, name="run-metrics"),
    path("runs/<str:name>/log/", log.piece, name="run-log"),
    path("runs/<str:name>/log/download/", log.download, name="run-log-download"),
    path("runs/<str:name>/download/", download.download, name="run-download"),
    path("runs/<str:name>/power/", detail.power, name="cluster-power"),
    path("experiments/", experiments.experiment_list, name="experiments"),
    path("experiments/<path:name>/cancel/", experiment_actions.cancel),
    path("experiments/<path:name>/retry/", experiment_actions.retry_failed),
    path("experiments/<path:name>/continue/", experiment_actions.continue_run),
    path("experiments/<path:name>/", experiments.experiment_detail),
    path("services/", services.service_list, name="services"),
    path("services/<str:name>/down/", services.take_down, name="service-down"),
    path("plotly.js", charts.script),
    path("prices/", prices.prices, name="prices"),
    path("spend/", spend, name="spend"),
    path("spend/owned/", owned_machines, name="owned"),
    path("savings/", savings, name="savings"),
    path("spend/outside/", outside.resources, name="outside"),
    path("spend/rules/", outside.rule_list, name="rules"),
    path("spend/rules/<int:pk>/move/", outside.move_rule, name="move-rule"),
    path("spend/rules/<int:pk>/remove/", outside.remove_rule, name="remove-rule"),
    path("statement/", statements.statement, name="statement"),
    path("statement/close/", statements.close, name="close-month"),
    path("statement/reopen/", statements.reopen, name="reopen-month"),
    path("statement/mail/", statements.mailing, name="mail-statement"),
    path("status/", home.status_page, name="status"),
    path("api/v1/docs/", TemplateView.as_view(template_name="web/api_docs.html"), name="api-docs"),
    path("bills/", bills.bill_list, name="bills"),
    path("bills/<int:pk>/", bills.bill_detail, name="bill"),
    path("bills/<int:pk>/remove/", bills.remove, name="bill-remove"),
    path("bills/<int:pk>/restore/", bills.restore, name="bill-restore"),
    path("bills/upload/", bills.upload, name="bill-upload"),
    path("bills/invoice/", bills.invoice, name="bill-invoice"),
    path("bills/imports/<int:pk>/", bills.import_detail, name="bill-import"),
    path("clouds/", clouds.clouds, name="clouds"),
    re_path(f"^clouds/connect/(?P<cloud>{'|'.join(CLOUDS)})/$", clouds.connect, name="connect-cloud"),
    path("clouds/<slug:name>/settings/", cloud_settings.edit, name="cloud-settings"),
    path("clouds/<slug:name>/teams/", cloud_teams.choose, name="cloud-teams"),
    path("clouds/<slug:name>/check/", cloud_checks.check, name="check-cloud"),
    path("clouds/<slug:name>/hosts/", cloud_hosts.change, name="change-host"),
    path("cloud-checks/<int:pk>/launch/", cloud_checks.launch, name="launch-check"),
    path("cloud-checks/<int:pk>/report/", cloud_checks.download_report, name="check-report"),
    path("notifications/", notifications.notifications, name="notifications"),
    path("notifications/<int:pk>/test/", notifications.send_test, name="test-notification"),
    path("notifications/<int:pk>/remove/", notifications.remove, name="remove-notification"),
    path("sign-in/", sign_in.sign_in, name="sign-in"),
    path("sign-in/<str:secret>/", sign_in.follow_link),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("sso/", sign_in.begin_sso, name="sso"),
    path("sso/callback/", sign_in.finish_sso),
    path("join/<str:secret>/", sign_in.join),
    path("admin/login/", sign_in.admin_sign_in),
    path("account/", account.account, name="account"),
    path("tokens/<int:pk>/revoke/", account.revoke_token, name="revoke-token"),
    path("teams/", teams.team_list, name="teams"),
    path("teams/<int:pk>/", teams.team_detail, name="team"),
    path("teams/people/<int:pk>/", teams.person_detail, name="person"),
    path("secrets/<int:pk>/remove/", teams.remove_secret, name="remove-secret"),
    path("invitations/<int:pk>/withdraw/", teams.withdraw_invitation, name="withdraw-invitation"),
]
