import accounts.fields
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('providers', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='Offer',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('listed', models.BooleanField(default=True)),
                ('provider', models.CharField(max_length=10)),
                ('region', models.CharField(max_length=64)),
                ('zone', models.CharField(max_length=64)),
                ('instance_type', models.CharField(max_length=64)),
                ('market', models.CharField(max_length=10)),
                ('price_per_hour', accounts.fields.MoneyField()),
                ('accelerator', models.CharField(blank=True, max_length=32)),
                ('count', models.PositiveSmallIntegerField(default=0)),
                ('cpus', models.FloatField(default=0)),
                ('memory_gb', models.FloatField(default=0)),
                ('disk_price_per_gb_month', accounts.fields.MoneyField(default=0)),
                ('address_price_per_hour', accounts.fields.MoneyField(default=0)),
                ('max_disk_gb', models.PositiveIntegerField(null=True)),
                ('family', models.CharField(blank=True, max_length=100)),
                ('available', models.PositiveIntegerField(null=True)),
                ('obtainability', models.FloatField(null=True)),
                ('reclaims_per_hour', models.FloatField(null=True)),
                ('blocked', models.TextField(blank=True)),
                ('account', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='offers', to='providers.cloudaccount')),
            ],
        ),
        migrations.CreateModel(
            name='Quote',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('created_at', models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ('action', models.CharField(max_length=10)),
                ('reason', models.TextField()),
                ('simulated', models.BooleanField()),
                ('candidates', models.JSONField()),
                ('notes', models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name='Evidence',
            fields=[
                ('offer', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='evidence', serialize=False, to='pricing.offer')),
                ('record', models.JSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name='Bench',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('region', models.CharField(blank=True, max_length=64)),
                ('market', models.CharField(blank=True, max_length=10)),
                ('family', models.CharField(blank=True, max_length=100)),
                ('until', models.DateTimeField(db_index=True)),
                ('reason', models.TextField()),
                ('account', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to='providers.cloudaccount')),
                ('offer', models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, to='pricing.offer')),
            ],
            options={
                'verbose_name_plural': 'benched offers',
            },
        ),
        migrations.CreateModel(
            name='Latency',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('provider', models.CharField(max_length=10)),
                ('zone', models.CharField(max_length=64)),
                ('bucket_cloud', models.CharField(max_length=10)),
                ('bucket_region', models.CharField(max_length=64)),
                ('milliseconds', models.FloatField()),
            ],
            options={
                'constraints': [models.UniqueConstraint(models.F('bucket_cloud'), models.F('bucket_region'), models.F('provider'), models.F('zone'), name='one_latency')],
            },
        ),
        migrations.CreateModel(
            name='Sighting',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('seen_at', models.DateTimeField()),
                ('account', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to='providers.cloudaccount')),
            ],
        ),
        migrations.AddField(
            model_name='offer',
            name='sighting',
            field=models.ForeignKey(on_delete=django.db.models.deletion.RESTRICT, related_name='offers', to='pricing.sighting'),
        ),
        migrations.CreateModel(
            name='PriceChange',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('at', models.DateTimeField()),
                ('price_per_hour', accounts.fields.MoneyField()),
                ('offer', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='history', to='pricing.offer')),
            ],
            options={
                'indexes': [models.Index(fields=['offer', 'at'], name='pricing_pri_offer_i_b4aca2_idx')],
            },
        ),
        migrations.AddIndex(
            model_name='offer',
            index=models.Index(fields=['accelerator', 'count'], name='pricing_off_acceler_4b77c3_idx'),
        ),
        migrations.AddConstraint(
            model_name='offer',
            constraint=models.UniqueConstraint(models.F('account'), models.F('provider'), models.F('zone'), models.F('instance_type'), models.F('market'), name='one_offer'),
        ),
    ]
