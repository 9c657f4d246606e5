from django.contrib.auth.views import LogoutView
from django.urls import path
from rest_framework.routers import SimpleRouter

from accounts.api import credentials, people
from accounts.views import account, signing_in, teams

router = SimpleRouter()
router.register("api/v1/tokens", credentials.Tokens, "api-token")
router.register("api/v1/secrets", credentials.Secrets, "api-secret")
router.register("api/v1/teams", people.Teams, "api-team")
router.register("api/v1/users", people.Users, "api-user")
router.register("api/v1/invitations", people.Invitations, "api-invitation")
router.register("api/v1/audit", people.AuditTrail, "api-audit")

urlpatterns = [
    *router.urls,
    path("api/v1/me/", people.me),
    path("api/v1/sign-in-links/", credentials.create_sign_in_link),
    path("sign-in/", signing_in.sign_in, name="sign-in"),
    path("sign-in/<str:secret>/", signing_in.follow_link),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("sso/", signing_in.begin_sso, name="sso"),
    path("sso/callback/", signing_in.finish_sso),
    path("join/<str:secret>/", signing_in.join),
    path("admin/login/", signing_in.admin_sign_in),
    path("account/", account.account, name="account"),
    path("tokens/<int:pk>/revoke/", account.revoke_token, name="revoke-token"),
    path("teams/", teams.team_list, name="teams"),
    path("teams/<int:pk>/", teams.team_detail, name="team"),
    path("teams/people/<int:pk>/", teams.person_detail, name="person"),
    path("secrets/<int:pk>/remove/", teams.remove_secret, name="remove-secret"),
    path("invitations/<int:pk>/withdraw/", teams.withdraw_invitation, name="withdraw-invitation"),
]
