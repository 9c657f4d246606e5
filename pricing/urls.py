from django.urls import path

from pricing import api

urlpatterns = [
    path("api/v1/offers/", api.list_offers),
]
