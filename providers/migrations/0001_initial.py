import accounts.fields
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='CloudAccount',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('lease', models.UUIDField(editable=False, null=True)),
                ('lease_until', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('name', models.SlugField(unique=True)),
                ('cloud', models.CharField(choices=[('aws', 'AWS'), ('gcp', 'GCP'), ('azure', 'Azure'), ('lambda', 'Lambda'), ('sandbox', 'Sandbox')], max_length=10)),
                ('credentials', accounts.fields.SealedField(blank=True, default='', editable=False)),
                ('settings', models.JSONField(blank=True, default=dict)),
                ('enabled', models.BooleanField(default=True, help_text='Turned off, it starts nothing new and still cleans up.')),
                ('polled_at', models.DateTimeField(editable=False, null=True)),
                ('catalog_due_at', models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ('poll_problem', models.TextField(blank=True, editable=False)),
                ('swept_at', models.DateTimeField(editable=False, null=True)),
                ('sweep_problem', models.TextField(blank=True, editable=False)),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='Pace',
            fields=[
                ('name', models.CharField(max_length=200, primary_key=True, serialize=False)),
                ('next_at', models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name='RegionalBucket',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('region', models.CharField(max_length=64)),
                ('name', models.CharField(max_length=100)),
                ('account', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='buckets', to='providers.cloudaccount')),
            ],
            options={
                'constraints': [models.UniqueConstraint(models.F('account'), models.F('region'), name='one_bucket_per_region')],
            },
        ),
    ]
