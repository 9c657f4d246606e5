from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from accounts import api, views

urlpatterns = [
    path("sign-in/", LoginView.as_view(template_name="accounts/sign_in.html"), name="sign-in"),
    path("sign-in/<str:secret>/", views.follow_link),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("api/v1/tokens/", api.create_token),
    path("api/v1/sign-in-links/", api.create_sign_in_link),
]
