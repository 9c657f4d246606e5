from django.urls import path

from providers import store_views

urlpatterns = [
    path("store/<path:key>", store_views.stored_object),
]
