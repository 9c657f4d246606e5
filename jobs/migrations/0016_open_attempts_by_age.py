from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("jobs", "0015_owned_machines")]

    operations = [
        migrations.RemoveIndex(model_name="attempt", name="open_attempts"),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["offer", "created_at"], name="open_attempts"
            ),
        ),
    ]
